"""What a worker does within one step, on an engine that records only how each step ends."""
