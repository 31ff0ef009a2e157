"""Results that hold for as long as the files they were made from.

Which files work reads is known only afterwards. So its key leads to a manifest: the last few
sets of inputs that it had, each with the key of the result.
"""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from pipeline.store.folder import Entry, Folder
from pipeline.store.inputs import Checker, FileStates, Inputs, is_settled, why_unsettled
from pipeline.system import events, files
from pipeline.system.substitution import Substitution

# A small snapshot in place, or the key of a large one.
PackedSnapshot = str | dict[str, str]
Packed = list[PackedSnapshot]

_SMALL = 8  # files in a snapshot that isn't worth an entry of its own
_REMEMBERED = 16  # sets of inputs in a manifest


class Result(NamedTuple):
    entry: Entry
    inputs: Inputs


class Memoized(NamedTuple):
    entry: Entry
    inputs: Inputs
    was_hit: bool


class Cache:
    """Lives for one run: see `Checker`."""

    def __init__(self, store: Folder) -> None:
        self.store = store
        self.checker = Checker()
        self._local_store = store.local
        self._roots = Substitution()
        self._loaded: dict[str, FileStates] = {}  # by key
        self._saved: dict[str, str] = {}  # the key of each large snapshot, by its id

    @property
    def roots(self) -> Substitution:
        """The folders that lie elsewhere on another machine, and the names that stand for them in entries."""
        return self._roots

    def add_root(self, name: str, folder: str) -> None:
        self._roots = self._roots.extended({f"<kp {name}>/": f"{folder}/"})

    def portable(self, text: str) -> str:
        return self._roots.portable(text)

    def local(self, text: str) -> str:
        return self._roots.local(text)

    def recall(self, key: str) -> Result | None:
        own = _manifest(self._local_store.get(key))
        found = self._first_match(key, own)
        if found:
            return found
        theirs = [packed for packed in _manifest(self.store.fetch(key)) if packed not in own]
        if theirs:
            # Keeping theirs also means that `remember` will add to it, not replace it.
            self._local_store.put(key, _as_entry([*theirs, *own]))
        return self._first_match(key, theirs)

    def remember(self, key: str, entry: Entry, inputs: Inputs) -> None:
        if not is_settled(inputs):
            return
        packed = self.pack(inputs)
        self.store.put(_result_key(key, packed), entry)
        older = [other for other in _manifest(self._local_store.get(key)) if other != packed]
        self.store.put(key, _as_entry([packed, *older]))

    def memoize(self, kind: str, key: str, make: Callable[[], Result]) -> Memoized:
        """Recalls a result, or makes and remembers it. Either way it is counted, under `kind`."""
        found = self.recall(key)
        if found:
            events.emit(events.Lookup(kind, "cached"))
            return Memoized(found.entry, found.inputs, was_hit=True)
        reason = self._why_missed(key)
        made = make()
        events.emit(events.Lookup(kind, "run", why_unsettled(made.inputs) or reason))
        self.remember(key, made.entry, made.inputs)
        return Memoized(made.entry, made.inputs, was_hit=False)

    def _why_missed(self, key: str) -> str:
        known = [self.unpack(packed) for packed in _manifest(self._local_store.get(key))]
        if not known:
            return "new command"
        has_lost_one = any(inputs is None or not self.checker.change(inputs) for inputs in known)
        return "evicted" if has_lost_one else "changed input"

    def pack(self, inputs: Inputs) -> Packed:
        """Equal inputs give an equal list, so it can be part of a key."""
        by_text = {str(item): item for item in map(self._pack_snapshot, inputs)}
        return [by_text[text] for text in sorted(by_text)]

    def unpack(self, packed: Packed) -> Inputs | None:
        """None if a snapshot has been evicted or damaged."""
        snapshots = []
        for item in packed:
            snapshot = self._unpack_snapshot(item)
            if snapshot is None:
                return None
            snapshots.append(snapshot)
        return frozenset(snapshots)

    def _pack_snapshot(self, snapshot: FileStates) -> PackedSnapshot:
        if snapshot.id in self._saved:
            return self._saved[snapshot.id]
        portable = {self._roots.portable(path): state for path, state in snapshot.states.items()}
        states = dict(sorted(portable.items()))
        if len(states) <= _SMALL:
            return states
        key = files.key("snapshot", states)
        self.store.put(key, {"states": files.pack(states)})
        self._saved[snapshot.id] = key
        return key

    def _unpack_snapshot(self, item: PackedSnapshot) -> FileStates | None:
        if isinstance(item, dict):
            return FileStates.of(self._with_local_paths(item))
        if item not in self._loaded:
            entry = self.store.get(item)
            if entry is None:
                return None
            states = files.unpack(entry["states"], dict[str, str])
            self._loaded[item] = FileStates(item, self._with_local_paths(states))
        return self._loaded[item]

    def _with_local_paths(self, states: dict[str, str]) -> dict[str, str]:
        if not self._roots:
            return states
        # Most paths are below no root, and testing one character is quicker than searching each.
        return {self._roots.local(path) if path[0] == "<" else path: state for path, state in states.items()}

    def _first_match(self, key: str, manifest: list[Packed]) -> Result | None:
        for packed in manifest:
            inputs = self.unpack(packed)
            if inputs is None or self.checker.change(inputs):
                continue
            entry = self.store.get(_result_key(key, packed))
            if entry is not None:
                return Result(entry, inputs)
        return None


def _result_key(key: str, packed: Packed) -> str:
    return files.key(key, packed)


def _manifest(entry: Entry | None) -> list[Packed]:
    if not entry:
        return []
    try:
        return files.unpack(entry["manifest"], list[Packed])
    except (KeyError, msgspec.DecodeError):
        return []


def _as_entry(manifest: list[Packed]) -> Entry:
    return {"manifest": files.pack(manifest[:_REMEMBERED])}
