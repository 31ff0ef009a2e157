import os
import pickle
import sys
import threading
import time

import pytest

from pipeline import CompileError, PipelineError, errors
from pipeline.errors import CannotEmulate
from pipeline.system import events, jobs, process
from pipeline.system.workers import RemoteError, Worker, WorkerDied, WorkerTimeout


class NeedsTwo(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")


def fail(kind):
    if kind == "compile":
        raise CompileError(["nvcc", "a b.cu"], "a b.cu(1): error")
    if kind == "will not load":
        raise NeedsTwo("one", "two")
    raise KeyError("holds a lock", threading.Lock() if kind == "will not dump" else None)


def chatter():
    os.write(1, b"\x80\x04garbage\n" * 200_000)
    print("more", file=sys.stderr)
    return sys.stdin.read()


def run_true():
    process.run(["true", "two words"])


def talk_for_ever():
    while True:
        events.show("still here")


def hang_up():
    os.closerange(3, 1024)
    time.sleep(600)


@pytest.fixture
def worker():
    worker = Worker()
    yield worker
    worker.stop()


def test_work_happens_in_one_other_process(worker):
    pid = worker.call(os.getpid)
    assert pid != os.getpid()
    assert worker.call(os.getpid) == pid


def test_a_library_in_a_worker_starts_no_threads_of_its_own(worker):
    assert [worker.call(os.getenv, f"{library}_NUM_THREADS") for library in ("OMP", "OPENBLAS")] == ["1", "1"]


def test_a_compile_error_arrives_whole(worker):
    with pytest.raises(CompileError) as raised:
        worker.call(fail, "compile")
    assert raised.value.cmd == ["nvcc", "a b.cu"]
    assert raised.value.output == "a b.cu(1): error"
    assert "$ nvcc 'a b.cu'" in str(raised.value)


def test_any_other_exception_arrives_with_its_traceback(worker):
    with pytest.raises(KeyError) as raised:
        worker.call(fail, "plain")
    assert "in fail" in str(raised.value.__cause__)


@pytest.mark.parametrize(
    ("kind", "text"), [("will not dump", "KeyError: ('holds a lock'"), ("will not load", "NeedsTwo: one and two")]
)
def test_so_does_one_that_cannot_be_pickled(worker, kind, text):
    with pytest.raises(RemoteError) as raised:
        worker.call(fail, kind)
    assert text in str(raised.value)
    assert "in fail" in str(raised.value)


@pytest.mark.parametrize(
    ("leave", "args", "text"), [(os._exit, [0], "status 0"), (sys.exit, [], "status 0"), (os.abort, [], "signal 6")]
)
def test_leaving_without_a_result_is_an_error(worker, leave, args, text):
    with pytest.raises(WorkerDied, match=text):
        worker.call(leave, *args)
    assert worker.call(abs, -1) == 1


def test_the_parent_holds_the_deadline(worker):
    pid = worker.call(os.getpid)
    with pytest.raises(WorkerTimeout):
        worker.call(os.system, "sleep 600", timeout=0.2)
    assert not os.path.exists(f"/proc/{pid}")


def test_a_worker_that_keeps_talking_still_times_out(worker):
    with pytest.raises(WorkerTimeout):
        worker.call(talk_for_ever, timeout=0.5)


def test_a_worker_that_hangs_up_and_lives_on_is_not_waited_for(worker):
    with pytest.raises(WorkerDied, match="closed its connection"):
        worker.call(hang_up)


def test_a_worker_obeys_the_runs_command_timeout(worker):
    with jobs.Jobs(1, timeout=0.1), pytest.raises(errors.CommandError, match="command_timeout"):
        worker.call(process.run, ["sleep", "600"])


def test_printing_cannot_disturb_the_protocol(worker):
    assert worker.call(chatter) == ""


def test_a_workers_commands_reach_the_parent(worker):
    seen = []
    with events.listening(seen.append):
        worker.call(run_true)
    assert events.Detail("$ true 'two words'") in seen


@pytest.mark.parametrize(
    "error", [PipelineError("plain"), CompileError(["a"], "b"), errors.CommandError(["a"], "b", -9), CannotEmulate("c")]
)
def test_our_errors_survive_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert type(copy) is type(error)
    assert str(copy) == str(error)
    assert vars(copy) == vars(error)
