"""Advantage estimation."""
