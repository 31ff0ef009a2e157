import numpy as np


def reference(x, blocksize):
    """Codes from 1 to 15, two to a byte. What has no ratio to its block's largest magnitude gets 8, as zero does."""
    blocks = np.pad(x, (0, -x.size % blocksize)).reshape(-1, blocksize)
    absmax = np.fmax.reduce(abs(blocks), axis=1, initial=0)
    with np.errstate(invalid="ignore"):
        nibbles = np.rint(np.nan_to_num(blocks / absmax[:, None]) * 7).astype(int).ravel() + 8
    return (nibbles[0::2] << 4 | nibbles[1::2])[: (x.size + 1) // 2], absmax
