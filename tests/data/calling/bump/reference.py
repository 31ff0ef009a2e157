def reference(y, x):
    y += x[::-1]
    return y
