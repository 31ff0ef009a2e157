import numpy as np


def reference(gate, up):
    gate *= up / (1 + np.exp(-gate))
