"""The subcommands that fit in one module."""
