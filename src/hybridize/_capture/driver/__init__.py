"""One call from end to end: its arguments, the attempts at it, and the entry that runs it."""
