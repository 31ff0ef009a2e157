def reference(x, out):
    out[...] = -x
