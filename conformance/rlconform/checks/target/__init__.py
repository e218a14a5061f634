"""The critic's target."""
