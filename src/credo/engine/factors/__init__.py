"""Given the hyperparameters, the data as a Gaussian factor: one method to a file."""
