"""What touches the world: the model step and tool calls."""
