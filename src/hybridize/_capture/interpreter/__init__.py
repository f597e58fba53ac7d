"""Python's semantics over the captured state. Its parts call one another, as the language's do."""
