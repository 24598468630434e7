"""The last step of inference: widen the intervals that a wrong likelihood makes too narrow.

Under a wrong likelihood the posterior still settles on the best-fitting coefficients, but their
sampling covariance is the sandwich (White, 1982) and not the posterior's. `rows`, `clusters` and
`serial` each estimate it under one kind of misfit, and `widening` decides which estimates to use.
Of a family, this package uses only the gradient and the curvature of a row's log likelihood.
"""
