"""Platt scaling: a slope and a bias on the logit of a score, which make it a probability."""

import numpy as np

# How far the logarithm of the slope and the bias are expected to be from 0, so that a few answers
# move them only a little.
_SPREAD = np.array([1.0, 2.0])
_LEAST_GAIN = 2.0  # In log-likelihood: Akaike's price for two numbers.


def fit_calibration(
    scores: np.ndarray, hits: np.ndarray, photos: np.ndarray, slope_only: bool = False
) -> tuple[float, float]:
    """The slope and bias that best explain which answers were right; (1, 0) if chance could.

    Args:
        slope_only: Keep each score on its side of 0.5. A model of sets shows few scores below
            that, so a bias fitted to those shown would let in boxes that nobody has checked.
    """
    from scipy.optimize import minimize
    from scipy.special import logit

    logits = logit(scores.astype(np.float64).clip(1e-6, 1 - 1e-6))
    _, owners, counts = np.unique(photos, return_inverse=True, return_counts=True)
    weights = counts[owners] ** -0.5  # The answers on one photo tend to fail together.

    def loss(guess: np.ndarray) -> float:
        scaled = np.exp(guess[0]) * logits + guess[1]
        surprise = weights @ (np.logaddexp(0, scaled) - hits * scaled)
        return surprise + np.square(guess / _SPREAD).sum() / 2

    best = minimize(loss, np.zeros(2), bounds=[(-3, 3), (0, 0) if slope_only else (-20, 20)])
    log_slope, bias = best.x if loss(np.zeros(2)) - best.fun > _LEAST_GAIN else (0, 0)
    return float(np.exp(log_slope)), float(bias)
