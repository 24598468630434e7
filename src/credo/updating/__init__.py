"""More rows for a fitted model: updates, merges, and rows that arrive one at a time."""
