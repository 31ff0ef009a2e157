"""What lives for as long as a store is in use."""

import importlib.util
import os
import pickle
import threading

import pytest

from pipeline import PipelineError
from pipeline.store.setup import CacheSettings, in_use, open_store
from pipeline.system import events, files
from tests.support.projects import require
from tests.support.servers import free_port

KEY = files.key("some work")


@pytest.fixture(autouse=True)
def opendal():
    require(importlib.util.find_spec("opendal"), "OpenDAL")


def shared(folder, remote):
    return open_store(CacheSettings(folder, 1 << 20, str(remote)))


def warnings_from(store):
    heard = []
    with events.listening(heard.append):
        store.get(KEY)
    return [event for event in heard if isinstance(event, events.Warn)]


def test_uploads_are_done_and_their_threads_gone_when_the_block_ends(tmp_path):
    before = set(threading.enumerate())
    store = shared(tmp_path / "first", tmp_path / "remote")
    with in_use(store):
        store.put(KEY, {"data": b"x"})
    assert set(threading.enumerate()) <= before
    assert shared(tmp_path / "second", tmp_path / "remote").get(KEY) == {"data": b"x"}


def test_a_store_that_has_been_used_can_be_sent_to_a_worker(tmp_path):
    writer = shared(tmp_path / "first", tmp_path / "remote")
    reader = shared(tmp_path / "second", tmp_path / "remote")
    assert reader.get(KEY) is None
    with in_use(writer):
        writer.put(KEY, {"data": b"x"})
    assert pickle.loads(pickle.dumps(reader)).get(KEY) == {"data": b"x"}


def test_a_shared_folder_that_opendal_cannot_name_is_refused(tmp_path):
    with pytest.raises(PipelineError, match="has to be UTF-8"):
        shared(tmp_path, tmp_path / os.fsdecode(b"caf\xe9"))


def test_giving_up_lasts_for_one_run(tmp_path):
    down = f"webdav://127.0.0.1:{free_port()}"
    first = shared(tmp_path, down)
    assert len(warnings_from(first)) == 1
    second = shared(tmp_path, down)
    second.retry()
    assert warnings_from(first) == []
    assert len(warnings_from(second)) == 1
