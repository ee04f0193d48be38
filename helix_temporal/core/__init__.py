"""The rules, as pure functions over frozen data. Nothing here does I/O or reads a clock."""
