"""From a query to the block that the model is given."""
