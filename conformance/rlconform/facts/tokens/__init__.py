"""Measurements of a language model's training. Each trained token has one number: w = ∂loss/∂ℓ."""
