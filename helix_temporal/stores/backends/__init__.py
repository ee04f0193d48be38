"""The databases. Each stores bytes atomically, and knows no rule."""
