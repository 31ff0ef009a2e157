import numpy as np


def reference(x):
    """Each group of 32 gets the least power of two that brings its finite values within 448. The others become NaN."""
    groups = np.where(np.isfinite(x), x, np.nan).reshape(x.shape[0], x.shape[1] // 32, 32)
    largest = np.fmax.reduce(abs(groups), axis=2, initial=448 * 2.0**-127)
    fraction, exponent = np.frexp(largest / 448)
    exponent -= fraction == 0.5
    return np.ldexp(groups, -exponent[..., None]).reshape(x.shape), exponent + 127
