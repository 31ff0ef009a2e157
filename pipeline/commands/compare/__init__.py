"""`doit compare`: this tree's shipped kernels beside those of a git revision."""
