"""What a language model's training did: the tokens that it was given, drew and was trained on."""
