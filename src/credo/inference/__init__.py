"""From a prior and the data to a posterior: one method to a file."""
