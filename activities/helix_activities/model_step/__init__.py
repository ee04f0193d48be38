"""The activity that gets the model's next reply."""
