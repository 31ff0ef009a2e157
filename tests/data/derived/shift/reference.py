def reference(x, bias, negate, bug):
    shifted = x if bias is None else x + bias
    return -shifted if negate else shifted
