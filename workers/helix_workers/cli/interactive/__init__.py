"""The terminal conversation behind `helix run` and `helix chat`."""
