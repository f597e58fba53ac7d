"""What all back ends share in this process: the thread count, the code cache and probes."""
