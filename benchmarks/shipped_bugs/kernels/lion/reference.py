def reference(p, momentum, g, lr, beta1, beta2, weight_decay):
    if weight_decay > 0:
        p *= 1 - lr * weight_decay
    direction = momentum * beta1 + g * (1 - beta1)
    p -= lr * ((direction > 0).astype(float) - (direction < 0))
    momentum[:] = momentum * beta2 + g * (1 - beta2)
