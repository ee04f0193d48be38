"""What every activity runs with, on any engine."""
