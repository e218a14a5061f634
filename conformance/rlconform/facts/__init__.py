"""Measurements of a recording. They judge nothing: each gives its value, or raises `NotSeen`."""

from rlconform.facts.catalogue import Facts
from rlconform.facts.gaps import NotApplicable, NotSeen

__all__ = ["Facts", "NotApplicable", "NotSeen"]
