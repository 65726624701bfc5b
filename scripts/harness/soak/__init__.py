"""The soak test; docs/reliability.md gives its method and its results."""
