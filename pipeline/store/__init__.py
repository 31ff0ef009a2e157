"""Content-addressed entries. Knows nothing of CUDA."""
