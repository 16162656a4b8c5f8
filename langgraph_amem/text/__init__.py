"""Words, search terms and passages: pure functions over text."""
