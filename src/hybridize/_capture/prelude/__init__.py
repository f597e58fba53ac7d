"""Python's built-ins, written in Python so that their loops and tests are captured too."""
