"""Which candidate is fastest: the search, and the tuning files that keep its winners."""
