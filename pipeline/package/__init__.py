"""The Python package, and the wheel that it is packed into."""
