import numpy as np


def reference(x, dy, scale, clip_min, clip_max):
    """The gradient of a fake quantisation with respect to its step."""
    if not x.size:
        return np.zeros(1)
    exact = x / scale
    level = np.rint(exact)
    slope = np.where(level > clip_max, clip_max, np.where(level < clip_min, clip_min, level - exact))
    return (slope * dy).sum(keepdims=True) / np.sqrt(float(x.size) * (clip_max - clip_min))
