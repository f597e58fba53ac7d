"""Graph-to-graph passes and fusion. Nothing here knows a CPU."""
