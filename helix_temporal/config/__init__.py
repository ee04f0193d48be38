"""Where settings come from: arguments, environment variables and files."""
