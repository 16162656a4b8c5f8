"""Taking a store's contents out, and bringing them or a chat history in."""
