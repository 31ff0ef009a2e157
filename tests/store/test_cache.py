"""A result holds for as long as the files that it was made from."""

import os

import pytest

from pipeline.store.cache import Cache
from pipeline.store.folder import Folder
from pipeline.store.inputs import FileStates
from pipeline.system import files

KEY = files.key("some work")
ENTRY = {"data": b"result"}
# A few files are listed in the manifest, and many in an entry of their own.
COUNTS = [1, 20]


def write_headers(folder, count):
    paths = [folder / f"{number}.h" for number in range(count)]
    for path in paths:
        files.write(path, "int x;")
    return frozenset({FileStates.of({str(path): files.digest(path) for path in paths})})


@pytest.fixture
def store(tmp_path):
    return Folder(tmp_path / "cache", 1 << 20)


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("name", ["plain", os.fsdecode(b"caf\xe9")], ids=["UTF-8", "Latin-1"])
def test_a_result_is_recalled_until_an_input_changes(store, tmp_path, name, count):
    Cache(store).remember(KEY, ENTRY, write_headers(tmp_path / name, count))
    assert Cache(store).recall(KEY).entry == ENTRY
    (tmp_path / name / "0.h").write_text("int y;")
    assert Cache(store).recall(KEY) is None


@pytest.mark.parametrize("count", COUNTS)
def test_inputs_below_a_root_are_checked_wherever_it_lies(store, tmp_path, count):
    def cache_with(folder):
        cache = Cache(store)
        cache.add_root("toolkit", str(tmp_path / folder))
        return cache

    cache_with("here").remember(KEY, ENTRY, write_headers(tmp_path / "here", count))
    assert cache_with("there").recall(KEY) is None
    (tmp_path / "here").rename(tmp_path / "there")
    assert cache_with("there").recall(KEY).entry == ENTRY
