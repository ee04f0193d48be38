"""What runs as a process: the worker, the command line and the embedded services."""
