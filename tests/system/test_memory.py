"""Commands wait for memory that others have claimed, in whichever process."""

import subprocess
import sys
import threading

import pytest

from pipeline.errors import Stopped
from pipeline.system import limits
from pipeline.system.memory import EVERYTHING, Claim
from tests.system.test_slots import BRIEF, LONG

HOLDER = """
import pathlib, sys
from pipeline.system.memory import Claim
claim = Claim(pathlib.Path(sys.argv[1]), "cicc", int(sys.argv[2]))
with claim.held(bool):
    data = b"x" * int(sys.argv[3])
    claim.watch(__import__("os").getpid())
    print(flush=True)
    input()
"""
GIGABYTE = 1 << 30


@pytest.fixture(autouse=True)
def one_gigabyte(monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda: GIGABYTE)


@pytest.fixture
def holder(tmp_path):
    started = []

    def start(needs, uses=0):
        cmd = [sys.executable, "-c", HOLDER, tmp_path, str(needs), str(uses)]
        started.append(subprocess.Popen(cmd, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert started[-1].stdout.readline()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def entered(claim):
    event = threading.Event()

    def enter():
        with claim.held(bool):
            event.set()

    threading.Thread(target=enter, daemon=True).start()
    return event


def test_what_does_not_fit_waits_until_the_other_has_died(tmp_path, holder):
    other = holder(GIGABYTE // 2)
    assert entered(Claim(tmp_path, "cicc", GIGABYTE // 3)).wait(LONG)
    large = entered(Claim(tmp_path, "cicc", GIGABYTE * 2 // 3))
    assert not large.wait(3 * BRIEF)
    other.kill()
    assert large.wait(LONG)


def test_what_is_too_large_for_the_machine_runs_alone(tmp_path):
    with Claim(tmp_path, "cicc", EVERYTHING).held(bool):
        small = entered(Claim(tmp_path, "ptxas", 1))
        assert not small.wait(3 * BRIEF)
    assert small.wait(LONG)


@pytest.mark.parametrize(
    ("kind", "is_guess", "is_raised"), [("cicc", True, True), ("cicc", False, False), ("as", True, False)]
)
def test_a_guess_follows_what_its_kind_really_uses(tmp_path, holder, kind, is_guess, is_raised):
    holder(needs=1, uses=GIGABYTE // 8)
    claim = Claim(tmp_path, kind, 1, is_guess)
    assert entered(claim).wait(LONG)
    assert (claim.needs > GIGABYTE // 8) == is_raised


def test_a_failure_elsewhere_ends_the_wait(tmp_path, holder):
    holder(EVERYTHING)
    with pytest.raises(Stopped), Claim(tmp_path, "cicc", 1).held(lambda: True):
        pass


def test_a_folder_that_cannot_be_made_stops_nothing(tmp_path):
    (tmp_path / "file").touch()
    assert entered(Claim(tmp_path / "file/running", "cicc", 1)).wait(LONG)
