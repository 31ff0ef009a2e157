def reference(x, weight):
    out = x * weight[:, -1]
    for back in range(1, weight.shape[1]):
        out[:, back:] += x[:, :-back] * weight[:, -1 - back]
    return out
