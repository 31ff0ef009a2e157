"""Where things lie in a cache's folder."""

VERSION = "v1"
SHARD_DIGITS = 2
DIRECT_HIT_TALLY = f"{VERSION}/kp-repeats"  # it grows by a byte with each direct hit
RUNNING = f"{VERSION}/kp-running"  # see `system.memory`


def relative_path(key: str) -> str:
    """Where an entry lies, in a folder or in a shared cache."""
    return f"{VERSION}/{key[:SHARD_DIGITS]}/{key}.kp"
