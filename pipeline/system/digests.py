"""Telling whether a file has changed. It imports little, since a quick hit through kp-nvcc needs it."""

import os

import xxhash

ABSENT = "absent"

_CHUNK_BYTES = 1 << 16  # reading a tool such as cicc whole takes four times as long, in page faults


def digest(path: str | os.PathLike[str]) -> str:
    hashed = xxhash.xxh3_128()
    try:
        with open(path, "rb", buffering=0) as file:
            while chunk := file.read(_CHUNK_BYTES):
                hashed.update(chunk)
        return hashed.hexdigest()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return ABSENT


def stamp(path: str | os.PathLike[str]) -> str:
    """Changes whenever the file does: unlike the mtime, the ctime cannot be set back."""
    try:
        stat = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return ABSENT
    return f"{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
