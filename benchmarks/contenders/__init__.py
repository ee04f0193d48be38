"""Helix, its peers and bare Temporal, each as a process that runs the same turns."""
