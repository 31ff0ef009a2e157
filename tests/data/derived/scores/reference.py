import numpy as np


def reference(x, keep, bug):
    masked = np.where(keep, x, -np.inf)
    top = masked.max(1, keepdims=True)
    weights = np.exp(masked - np.where(top == -np.inf, 0, top))
    total = weights.sum(1, keepdims=True)
    return weights / np.where(total == 0, 1, total), masked.argmax(1)
