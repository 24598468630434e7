"""The specification of a model, and the prior that follows from it and the data."""
