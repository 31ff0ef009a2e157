import numpy as np


def reference(x, weight, eps):
    normalized = x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + eps)
    return normalized if weight is None else normalized * weight
