"""The cache's format v1."""

import hashlib
import json
import os
import shutil

import msgspec
import pytest
import xxhash
import zstandard

from pipeline.store.folder import Folder
from tests.support.projects import Project
from tests.support.released import SAVED, restore

DIGESTS = json.loads((SAVED / "entries.json").read_text())  # by key, then by the name of the part
NO_LIMIT = 1 << 40
BLOCK = 4096


def keys(project):
    return {path.stem for path in (project / "cache").rglob("*.kp")}


def test_every_entry_opens_whole(old):
    folder = Folder(old / "cache", NO_LIMIT)
    assert keys(old) == DIGESTS.keys()
    for key, digests in DIGESTS.items():
        entry = folder.get(key)
        assert entry is not None, key
        assert {name: hashlib.sha256(part).hexdigest()[:16] for name, part in entry.items()} == digests


def test_a_new_entry_is_written_as_the_release_reads_it(tmp_path):
    key, entry = "ab" * 16, {"data": b"an object", "printed": b""}
    Folder(tmp_path, NO_LIMIT).put(key, entry)
    data = (tmp_path / f"v1/ab/{key}.kp").read_bytes()
    checksum, body = data[:16], data[16:]
    assert checksum == xxhash.xxh3_128_digest(key.encode() + body)
    assert msgspec.msgpack.decode(zstandard.decompress(body)) == entry


def test_the_counters_are_read(old):
    rows = [" ".join(line.split()) for line in old.doit("cache-stats").output.splitlines()]
    assert "cicc 0 1 0 new input: 1" in rows
    assert "host compile 0 3 0 new command: 2, new input: 1" in rows


def test_its_entries_are_evicted_by_their_last_use_like_any_other(old):
    paths = list((old / "cache").rglob("*.kp"))
    used = min(paths, key=lambda path: path.stat().st_size).stem
    for path in paths:
        os.utime(path, (0, 1))
    folder = Folder(old / "cache", 3 * BLOCK)  # evicting leaves 90% of this, which is room for two small entries
    assert folder.get(used) is not None
    new = "0" * 32
    folder.put(new, {"data": b"new"})
    assert keys(old) == {used, new}


@pytest.mark.nvcc
@pytest.mark.slow
def test_a_build_over_it_gives_the_library_of_a_build_without(old, tmp_path):
    clean = restore("built", Project(tmp_path / "clean"))
    shutil.rmtree(clean / "cache")
    shutil.rmtree(clean / "build")
    clean.doit("link")
    assert "warning" not in old.doit("link")
    assert old.contents() == clean.contents()
    assert keys(old) > DIGESTS.keys()
