"""What a fitted model says about coefficients, predictions and averages, as numbers."""
