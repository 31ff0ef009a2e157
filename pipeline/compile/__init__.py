"""From sources and candidates to objects and libraries."""
