"""What was seen at a path, and whether it still holds. It imports little, as `system.digests` does."""

import os

import xxhash

from pipeline.system.digests import ABSENT, digest

# A file's state is its digest, ABSENT, or one of these.
PRESENT = "present"  # it was looked for and found, but not read
FOLDER = "folder"  # a file was looked for, and this was found
CHANGING = "changing"  # it changed while the work ran, so nobody knows what was read
MTIME = "mtime "  # followed by whole seconds, for a tool that records them
LISTING = "listing "  # followed by a digest of the names in a folder

SECOND = 10**9


class Looker:
    """Lists each folder once, so it must not outlive a run."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, bool]] = {}  # whether each name in a folder is a link

    def has(self, folder: str, name: str) -> bool:
        """A link that leads nowhere is as good as absent."""
        if folder not in self._listings:
            try:
                self._listings[folder] = {entry.name: entry.is_symlink() for entry in os.scandir(folder or ".")}
            except OSError:
                self._listings[folder] = {}
        is_link = self._listings[folder].get(name)
        return os.path.exists(os.path.join(folder, name)) if is_link else is_link is not None

    def difference(self, path: str, state: str) -> str | None:
        if state == ABSENT:
            return f"{path} appeared" if self._exists(path) else None
        if state == PRESENT:
            return None if self._exists(path) else f"{path} is gone"
        if state == FOLDER:
            return f"{path} became a file" if os.path.isfile(path) else None
        look = mtime if state.startswith(MTIME) else listing if state.startswith(LISTING) else digest
        now = look(path)
        if now == state:
            return None
        return f"{path} is gone" if now == ABSENT else f"{path} changed"

    def _exists(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return self.has(folder, name)


def mtime(path: str) -> str:
    """A file's state, for a tool that records its time."""
    if not os.path.exists(path):
        return ABSENT
    return f"{MTIME}{os.stat(path).st_mtime_ns // SECOND}"


def listing(folder: str) -> str:
    """A folder's state, for work that goes through all that is in it."""
    if not os.path.isdir(folder):
        return ABSENT
    names = sorted(set(os.listdir(folder)) - {"__pycache__"})
    return LISTING + xxhash.xxh3_128_hexdigest(ascii(names).encode())
