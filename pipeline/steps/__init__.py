"""The work of each task, as a `Step`. Knows nothing of doit."""
