"""nvcc, stage by stage. Takes an nvcc command line, and knows nothing of ops or doit."""
