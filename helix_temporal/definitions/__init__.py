"""What an application declares: agents, tools, state, outputs and hooks."""
