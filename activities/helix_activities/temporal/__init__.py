"""The activities, as a Temporal worker registers them."""
