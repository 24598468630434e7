"""The parts of a linear predictor, each with its Gaussian prior given some hyperparameters."""
