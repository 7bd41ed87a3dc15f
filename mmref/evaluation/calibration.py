"""Platt scaling: a slope and a bias on the logit of a score, which make it a probability."""

import numpy as np

# How far the logarithm of the slope and the bias are expected to be from 0, so that a few answers
# move them only a little.
_SPREAD = np.array([0.5, 1.0])


def fit_calibration(scores: np.ndarray, hits: np.ndarray) -> tuple[float, float]:
    """The slope and bias that best explain which answers were right."""
    from scipy.optimize import minimize
    from scipy.special import logit

    logits = logit(scores.astype(np.float64).clip(1e-6, 1 - 1e-6))

    def loss(guess: np.ndarray) -> float:
        scaled = np.exp(guess[0]) * logits + guess[1]
        return (np.logaddexp(0, scaled) - hits * scaled).sum() + ((guess / _SPREAD) ** 2).sum() / 2

    log_slope, bias = minimize(loss, np.zeros(2), bounds=[(-3, 3), (-20, 20)]).x
    return float(np.exp(log_slope)), float(bias)
