"""Multiple imputation of missing predictors, from models that agree with the analysis."""
