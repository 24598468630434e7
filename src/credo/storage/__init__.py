"""Reading tables, and the model file."""
