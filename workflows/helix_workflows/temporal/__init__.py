"""The workflows, as a Temporal worker registers them."""
