"""What a rule works on: a snapshot to read, and a transaction to write."""
