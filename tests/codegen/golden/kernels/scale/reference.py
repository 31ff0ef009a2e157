def reference(x, bias, factor):
    return factor * x + (0 if bias is None else bias)
