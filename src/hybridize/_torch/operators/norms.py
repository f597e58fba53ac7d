"""Spreads, norms and distances."""
