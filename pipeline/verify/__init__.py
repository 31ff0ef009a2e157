"""Is this candidate right? What touches a kernel or a reference runs in a worker process."""
