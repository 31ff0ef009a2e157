"""Which candidate a call takes."""
