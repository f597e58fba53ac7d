"""What can be known of a function before it runs: its source, and the lives of its variables."""
