def reference(x, gamma, beta):
    return x * gamma + beta
