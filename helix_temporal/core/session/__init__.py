"""What is stored about a session: its record, its head and its events."""
