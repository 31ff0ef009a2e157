"""Building, verifying and timing candidates in worker processes, and choosing among them."""
