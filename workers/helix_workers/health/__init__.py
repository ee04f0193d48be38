"""How others see that a worker is up: its lease in the store, and its HTTP probes."""
