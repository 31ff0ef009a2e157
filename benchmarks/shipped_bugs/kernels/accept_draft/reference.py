import numpy as np


def inputs(rng, batch, steps, vocab):
    def probabilities(count):
        weights = rng.random((batch, count, vocab))
        return weights / weights.sum(-1, keepdims=True)

    return {
        "draft": probabilities(steps),
        "tokens": rng.integers(0, max(vocab, 1), (batch, steps)),
        "uniform": rng.random((batch, steps + 1)),
        "target": probabilities(steps + 1),
    }


def reference(draft, tokens, uniform, target):
    """Speculative sampling: the accepted tokens, one drawn from what the draft lacks, and then -1."""
    batch, steps, vocab = draft.shape
    out = np.full((batch, steps + 1), -1)
    for row in range(batch):
        step = 0
        for token in tokens[row]:
            if not (0 <= token < vocab and uniform[row, step] * draft[row, step, token] < target[row, step, token]):
                break
            out[row, step] = token
            step += 1
        running = np.fmax(target[row, step] - (draft[row, step] if step < steps else 0), 0).cumsum()
        if vocab:
            passed = running > uniform[row, min(step + 1, steps)] * running[-1]
            out[row, step] = passed.argmax() if passed.any() else vocab - 1
    return out
