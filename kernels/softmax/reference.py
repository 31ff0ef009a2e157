import numpy as np


def reference(x, take_log):
    shifted = x - x.max(axis=-1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return logs if take_log else np.exp(logs)


def inputs(rng, rows, cols):
    """Logits so large that a naive exp overflows, some of them masked as in attention."""
    x = 100 + 3 * rng.standard_normal((rows, cols), np.float32)
    x[-1, : cols // 2] = -np.inf
    return {"x": x}
