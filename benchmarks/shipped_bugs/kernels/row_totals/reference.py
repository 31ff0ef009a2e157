import numpy as np


def reference(x, causal):
    return (np.tril(x) if causal else x).sum(1)
