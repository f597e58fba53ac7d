"""What compiled graphs run on: the heap, the thread pool and the bridge from Python."""
