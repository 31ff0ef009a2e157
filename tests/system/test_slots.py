import os
import threading

import pytest

from pipeline.system import jobserver
from pipeline.system.jobs import Slots

LONG = 30  # seconds, for what must happen
BRIEF = 0.1  # for what must not


def start_job(slots, **request):
    """Returns the event that is set once it has a slot, which it gives back at once."""
    served = threading.Event()

    def job():
        with slots.take(**request):
            served.set()

    threading.Thread(target=job, daemon=True).start()
    return served


def test_no_more_run_than_there_are_slots():
    slots = Slots(2)
    with slots.take(), slots.take():
        third = start_job(slots)
        assert not third.wait(BRIEF)
    assert third.wait(LONG)


@pytest.fixture
def fifo(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "job server")
    monkeypatch.setenv("MAKEFLAGS", f"-j2 --jobserver-auth=3,4 --jobserver-auth=fifo:{tmp_path}/job\\ server")
    with open(os.open(tmp_path / "job server", os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as opened:
        yield opened


def test_a_core_is_borrowed_once_it_is_idle_and_then_given_back(fifo):
    slots = Slots(1, jobserver.inherited())
    with slots.take():
        second = start_job(slots)
        assert not second.wait(BRIEF)
        fifo.write(b"x")
        assert second.wait(LONG)
        with slots.take():
            assert fifo.read() is None
        assert fifo.read() == b"x"


def test_descriptors_that_are_no_jobservers_are_left_alone(tmp_path, monkeypatch):
    with (tmp_path / "file").open("w") as file:
        first, second = os.pipe(), os.pipe()
        for named in ("-2,-2", "998,999", f"{file.fileno()},{file.fileno()}", f"{first[0]},{second[1]}", "fifo:/none"):
            monkeypatch.setenv("MAKEFLAGS", f"--jobserver-auth={named}")
            assert jobserver.inherited() is None
    monkeypatch.setenv("MAKEFLAGS", f"--jobserver-auth={first[0]},{first[1]}")
    assert jobserver.inherited()
