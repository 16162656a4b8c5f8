"""Background work on notes, and the ways to undo it."""
