"""The data that is trained on."""
