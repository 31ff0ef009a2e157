"""The part of `kp-nvcc` that needs the whole cache."""

import os
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pipeline.cli import program
from pipeline.errors import CompileError, PipelineError
from pipeline.nvcc import build_env, cmdline, depfile, environment, toolchain
from pipeline.nvcc.call import Call, folders, parse, relative
from pipeline.nvcc.compiler import OBJECT_NAME, Compiler
from pipeline.nvcc.plan import Reuse, Uncacheable
from pipeline.project import settings
from pipeline.store import counters, setup
from pipeline.store.cache import Cache
from pipeline.store.direct_hit import DirectHit
from pipeline.store.folder import Folder
from pipeline.store.inputs import is_settled, likeliest_first
from pipeline.system import events, files, jobs, jobserver, limits, process
from pipeline.system.jobserver import Jobserver

_USAGE = "usage: kp-nvcc NVCC ARGS...\n       kp-nvcc --cache-stats | --cache-clear"
_USAGE_STATUS = 2
_ERROR_PREFIX = "kp-nvcc: error"


def manage(words: Sequence[str], user_cache: str) -> int:
    def main() -> int:
        store = setup.open_store(settings.read_cache({}, user_cache))
        match words:
            case ["--cache-stats"]:
                print(counters.describe(store))
            case ["--cache-clear"]:
                print(counters.clear(store))
            case _:
                print(_USAGE, file=sys.stderr)
                return _USAGE_STATUS
        return 0

    return program.run(main, _ERROR_PREFIX)


class Launch(NamedTuple):
    named: str  # the compiler, as the caller has it
    nvcc: str
    args: list[str]
    direct_hit_key: str


def launch(asked: Launch, user_cache: str) -> int:
    def main() -> int:
        store = setup.open_store(settings.read_cache({}, user_cache))
        reuse = settings.read_reuse({})
        with _printing_warnings(), setup.in_use(store):
            outcome = _try_cache(asked, store, reuse, lender)
            if outcome.refusal:
                events.emit(events.Lookup("object", "uncacheable", outcome.refusal))
        if outcome.status is None:
            process.become([asked.nvcc, *asked.args])
        return outcome.status

    lender = jobserver.inherited()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if lender:
        _give_back_when_killed(lender)
    return program.run(main, _ERROR_PREFIX)


def _give_back_when_killed(lender: Jobserver) -> None:
    def die(number: int, _frame: object) -> None:
        lender.give_back()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, die)


@contextmanager
def _printing_warnings() -> Iterator[None]:
    """Each one once, when the block ends."""
    warnings: set[str] = set()

    def collect(event: events.Event) -> None:
        if isinstance(event, events.Warn):
            warnings.add(event.text)

    with events.listening(collect):
        yield
    for warning in warnings:
        print(f"kp-nvcc: warning: {warning}", file=sys.stderr, flush=True)


class _Outcome(NamedTuple):
    status: int | None  # None if plain nvcc has to do the call
    refusal: str = ""  # why nothing was cached


def _try_cache(asked: Launch, store: Folder, reuse: Reuse, lender: Jobserver | None) -> _Outcome:
    try:
        call = parse(asked.args)
        with jobs.Jobs(_threads(call.args, lender), jobserver=lender):
            _compile(asked, call, store, reuse)
    except Uncacheable as reason:
        return _Outcome(None, str(reason))
    except CompileError as error:
        if not error.is_verdict or not error.transcript:
            return _Outcome(None, "compile error")
        sys.stderr.buffer.write(os.fsencode(error.transcript))
        return _Outcome(error.status, "compile error")
    except (PipelineError, OSError):
        return _Outcome(None, "failure outside nvcc")
    return _Outcome(0)


def _threads(args: Sequence[str], lender: Jobserver | None) -> int:
    """The build system already fills the cores, so we take no more than --threads asks, besides those that it lends."""
    asked = cmdline.values(args, *cmdline.THREADS)
    if not asked or not asked[0].isdecimal() or (lender and cmdline.has(args, "-jobserver", "--jobserver")):
        return 1
    count = int(asked[0])
    return limits.usable_cores() if count == 0 else count


def _compile(asked: Launch, call: Call, store: Folder, reuse: Reuse) -> None:
    base = _base_folder()
    args = relative(call.args, base) if base else call.args
    scratch = files.Scratch(Path(tempfile.gettempdir()))
    compiler = Compiler(
        asked.nvcc, Cache(store), scratch, base, reuse=reuse, temporary=build_env.find(asked.nvcc, args)
    )
    hit = _key_inputs(asked, call, base, compiler)
    name = OBJECT_NAME if call.makes_object else call.output.name
    built = compiler.cached(args, name)

    if call.depfile:
        hit.written[str(call.depfile)] = os.fsencode(depfile.text(call.target, built.listed, call.phony))
    hit.written[str(call.output)] = built.data
    hit.printed = os.fsencode(built.printed)
    for path, data in hit.written.items():
        files.write(Path(path), data, always=True)
    sys.stderr.buffer.write(hit.printed)

    # What stands behind a wrapper can only be found by asking it.
    is_wrapped = compiler.toolchain(args).wrapped or environment.may_vary(compiler.nvcc)
    if is_settled(built.inputs) and not is_wrapped:
        hit.states += dict.fromkeys(pair for part in likeliest_first(built.inputs) for pair in part.states.items())
        store.put_sealed(asked.direct_hit_key, hit.sealed(asked.direct_hit_key))


def _key_inputs(asked: Launch, call: Call, base: str | None, compiler: Compiler) -> DirectHit:
    """What the call's key is made from. It is looked at first, so that a later change can't pass for the original."""
    places = [*environment.program_places(asked.named), *toolchain.places(cmdline.host_compiler(call.args))]
    stamps = {path: files.stamp(path) for path in places}
    options_files = cmdline.options_files(cmdline.with_hidden(call.args))
    states = [(path, files.digest(path)) for path in options_files]
    resolved = [os.path.expanduser(os.environ["KP_BASE_DIR"]), *folders(call.args)] if base else []
    real_paths = {path: os.path.realpath(path) for path in resolved}
    return DirectHit(states, compiler.toolchain(call.args).stamps | stamps, real_paths, written={}, printed=b"")


def _base_folder() -> str | None:
    given = os.environ.get("KP_BASE_DIR")
    return os.path.realpath(os.path.expanduser(given)) if given else None
