def reference(q, k):
    return q @ k.T
