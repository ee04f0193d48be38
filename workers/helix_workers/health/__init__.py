"""What a worker tells others of itself: its lease, probes and metrics."""
