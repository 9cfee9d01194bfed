"""From one sigmoid for each class to softmax, on the iris flowers."""

import numpy as np
from sklearn.datasets import load_iris

import softmax_ext as sx

X, y = load_iris(return_X_y=True)
flower = X[[70]]

# One against the rest: three separate yes-or-no models, whose answers need not add up to 1.
sigmoids = [sx.SoftmaxRegression().fit(X, y == k).predict_proba(flower)[0, 1] for k in range(3)]
print(f"three sigmoids: {np.round(sigmoids, 3)}, sum {sum(sigmoids):.3f}")

# Softmax: one model gives each class a score, and the classes share out a probability of 1.
model = sx.SoftmaxRegression().fit(X, y)
probabilities = sx.softmax(model.decision_function(flower))[0]
print(f"softmax:        {probabilities.round(3)}, sum {probabilities.sum():.3f}")

# Its loss is the mean of -log(the probability of the true class), however that is spelled.
logits = X @ model.coef_.T + model.intercept_
p = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
print(f"loss by hand:               {-(sx.one_hot(y) * np.log(p)).sum(axis=1).mean():.10f}")
print(f"nll_loss(log_softmax(...)): {sx.nll_loss(sx.log_softmax(logits), y):.10f}")
print(f"cross_entropy:              {sx.cross_entropy(logits, y):.10f}")
