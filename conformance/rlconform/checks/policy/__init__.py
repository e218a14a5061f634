"""The policy and its distribution."""
