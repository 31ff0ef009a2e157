def reference(x, mode):
    return 2 * x
