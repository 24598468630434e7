"""Thompson sampling with forgetting: three arms, of which the best changes half way."""

import numpy as np

import credo

ROUNDS = 1200
ARMS = np.eye(3)

random = np.random.default_rng(0)
model = credo.BayesianLinearRegression(
    credo.Normal(0, 1), noise_sd=0.5, fit_intercept=False, forgetting=0.98
)
chose_best = []
for turn in range(ROUNDS):
    rewards = np.array([1.0, 0.3, 0.0] if turn < ROUNDS / 2 else [0.0, 0.3, 1.0])
    # Act on one plausible world. An arm left alone returns to its prior, and so is tried again.
    arm = model.sample_functions(1, random)(ARMS)[0].argmax()
    model.partial_fit(ARMS[[arm]], [random.normal(rewards[arm], 0.5)])
    chose_best.append(arm == rewards.argmax())

shares = np.reshape(chose_best, (4, -1)).mean(axis=1)
print("The best arm's share of each quarter:", shares.round(2))
