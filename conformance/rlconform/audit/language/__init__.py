"""What lets a script for a large language model run, and show something, on one CPU."""
