"""What all back ends share in this process: threads, deadlines, the code cache and probes."""
