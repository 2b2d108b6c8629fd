"""95% intervals for a ratio of sums over users, whose own requests are not independent."""

import numpy as np

Z = 1.959964


def ratio_and_variance(y: float, x: float, yy: float, xy: float, xx: float) -> tuple[float, float]:
    """Σy / Σx and its variance, from the sums over users of y, x, y², xy and x²."""
    ratio = y / x
    spread = yy - 2 * ratio * xy + ratio**2 * xx
    # Where all users gain alike, rounding leaves a trace in place of 0.
    return ratio, spread / x**2 if spread > 1e-12 * yy else 0.0


def wilson(share: float, trials: float) -> tuple[float, float]:
    """Wilson's score interval, which stays honest where hits are few."""
    pull = Z**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    margin = (pull * share * (1 - share) + pull**2 / 4) ** 0.5 / (1 + pull)
    return float(np.clip(centre - margin, 0, share)), float(np.clip(centre + margin, share, 1))
