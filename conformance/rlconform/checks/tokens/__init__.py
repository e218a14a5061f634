"""The clauses of a language model's training, one file for each family."""
