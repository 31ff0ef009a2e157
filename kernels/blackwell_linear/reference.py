def reference(x, weight):
    return x @ weight.T


def inputs(rng, m, k, n):
    """Scaled as a layer's weights are, so that the sums stay near 1 and one tolerance suits every k."""
    return {"weight": rng.standard_normal((n, k), "float32") / max(k, 1) ** 0.5}
