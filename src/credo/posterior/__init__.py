"""The posterior, and the distributions of its coefficients and hyperparameters."""
