"""The store that applications hold."""
