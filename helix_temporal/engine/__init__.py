"""The seam to whatever runs workflows, as clients and reconcilers use it."""
