"""The activity that runs a tool call."""
