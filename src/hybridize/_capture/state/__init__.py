"""All that one attempt at a capture knows: objects, paths, inputs and the trace."""
