"""Compiling several candidates as one file, and proving that this changes none of them."""
