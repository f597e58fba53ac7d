"""Branches and loops that only the run decides: from several paths' states to one node."""
