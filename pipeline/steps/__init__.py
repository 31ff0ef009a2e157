"""Each task as a `Step`: its outputs, its key inputs, and a call of the layer that does the work.

A step imports that layer only when it runs, since a run with nothing to do needs only the key inputs.
"""
