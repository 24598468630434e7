"""`credo.fit`, its result, and the questions put to that."""
