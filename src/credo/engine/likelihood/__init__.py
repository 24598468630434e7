"""The log likelihood of all rows, as passes over them."""
