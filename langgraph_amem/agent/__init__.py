"""Memory on the path of an agent's turn."""
