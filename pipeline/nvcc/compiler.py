"""nvcc behind the cache: the whole object if it can, else stage by stage, else plain nvcc."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from pipeline.errors import CompileError
from pipeline.nvcc import build_env, cmdline, compile_log, depfile, toolchain
from pipeline.nvcc.compile_log import CompileLog, DeviceCode
from pipeline.nvcc.includes import Includes
from pipeline.nvcc.plan import Elsewhere, Inspect, Reuse, Uncacheable
from pipeline.nvcc.toolchain import Toolchain
from pipeline.store.cache import Cache, Result
from pipeline.store.inputs import Inputs, Watch
from pipeline.system import events, files, process
from pipeline.system.files import Scratch, own_digest

if TYPE_CHECKING:
    from pipeline.nvcc.staged_call import StagedCall

OBJECT_NAME = "result.o"  # an object doesn't record its own name, so any will do
_EXTRAS = "resources, remarks and verified PTX"  # what an entry holds besides, from a compiler that measures

# With these the working folder is recorded whatever we do: see `keys.device_debug`.
_RECORD_THE_FOLDER = ("-G", "--device-debug", *cmdline.LINK_TIME_OPTIMISATION)
_LTO_CODE = "lto_"  # in a -gencode


class Built(Struct, frozen=True):
    """A file, what its tools printed, and what it was made from."""

    data: bytes
    printed: str
    inputs: Inputs
    log: bytes = b""  # see `log.decode`
    listed: tuple[str, ...] = ()  # the prerequisites for a depfile, if the flags ask for one
    device_code: tuple[DeviceCode, ...] = ()  # only from a compiler that measures


class Compiler:
    """Lives for one run: see `Checker`."""

    def __init__(
        self,
        named: str,
        cache: Cache,
        scratch: Scratch,
        base: str | None,
        measure: bool = False,
        elsewhere: Elsewhere | None = None,
        reuse: Reuse = Reuse.OFF,
        temporary: str | None = None,
    ) -> None:
        """`named` is the nvcc that the user asked for, if any. Paths below `base` are keyed relative to it.

        `temporary` is the folder of an isolated build: see `build_env`.
        """
        self.cache = cache
        self.scratch = scratch
        self.headers = Includes(cache.checker)
        self.environment = toolchain.environment()
        self._named = named
        self.store = cache.store
        self._base = base
        self._measure = measure
        self._elsewhere = elsewhere
        self._reuse = reuse
        self._build_env = temporary
        if temporary:
            cache.add_root("build environment", temporary)
        if base:
            os.environ["PWD"] = os.getcwd()  # gcc records this name, and only the real one is made relative
        self._folder = os.path.relpath(".", base) if base else _names_of_working_folder()
        self._toolchains: dict[str | None, Toolchain] = {}  # by host compiler
        self._lock = threading.Lock()

    @cached_property
    def nvcc(self) -> str:
        """Found on first use, so that listing tasks needs no compiler."""
        return toolchain.find_nvcc(self._named).path

    def toolchain(self, args: Sequence[str] = ()) -> Toolchain:
        ccbin = cmdline.host_compiler(args)
        with self._lock:
            if ccbin not in self._toolchains:
                found = toolchain.identify(self.nvcc, ccbin, self.store)
                self._toolchains[ccbin] = found
                if self._base:
                    self.cache.add_root("toolkit", found.root)
            return self._toolchains[ccbin]

    def key(self, what: str, args: Sequence[str], *more: object) -> str:
        """Everything but the input files that decides what a command gives."""
        identity = self.toolchain(args).id
        words = self.cache.portable("\0".join(args))
        hidden = [self.cache.portable(word) for word in cmdline.hidden(args)]
        return files.key(what, identity, words, hidden, self.environment, self._folder, more)

    def compile(self, args: Sequence[str], inspect: Inspect | None = None, source: str = "", only: str = "") -> Built:
        """Runs `nvcc ARGS`, which must compile one source to an object and name no output.

        With `inspect`, a call that can't be split into stages raises `Uncacheable`. A generated file's peak
        memory is remembered under its `source`. The object may lack every virtual architecture but `only`.
        """
        cmdline.require_plain_phase(args)
        try:
            return self.cached(args, inspect=inspect, source=source, only=only)
        except Uncacheable as reason:
            if inspect:
                raise
            events.emit(events.Lookup("object", "uncacheable", str(reason)))
            return self._plain(args)

    def cached(
        self,
        args: Sequence[str],
        name: str = OBJECT_NAME,
        inspect: Inspect | None = None,
        source: str = "",
        only: str = "",
    ) -> Built:
        """Like `compile`, but also for a cubin or PTX, and it raises `Uncacheable`. A debug cubin records `name`."""
        every = cmdline.with_hidden(args)
        records_folder = cmdline.has(every, *_RECORD_THE_FOLDER) or any(_LTO_CODE in arg for arg in every)
        folder = os.getcwd() if records_folder else ""
        extras = _EXTRAS if self._measure else False
        # Whoever turns it off gets no object that was made with it.
        may_reuse = self._reuse != Reuse.OFF
        key = self.key(
            "object",
            args,
            name,
            folder,
            extras,
            bool(self._base),
            may_reuse,
            *_inspector(inspect),
            *filter(None, [only]),
        )
        found = self.cache.memoize("object", key, lambda: self._make_object(args, name, inspect, source, only))
        entry = found.entry
        printed = self.cache.local(os.fsdecode(entry["printed"]))
        listed = self.cache.local(os.fsdecode(entry.get("listed", b"")))
        code = files.unpack(entry["device code"], tuple[DeviceCode, ...]) if self._measure else ()
        return Built(entry["data"], printed, found.inputs, entry["trail"], tuple(listed.splitlines()), code)

    def front_end(self, args: Sequence[str], inspect: Inspect | None = None) -> Inputs:
        """Parses a source as `compile` would. Unless the call is uncacheable, no device code is compiled."""
        cmdline.require_plain_phase(args)

        def make() -> Result:
            try:
                with self._staged(args, inspect=inspect) as call:
                    return Result({}, call.front_end())
            except Uncacheable:
                return Result({}, self.compile(args, inspect).inputs)

        return self.cache.memoize("check", self.key("front end", args, *_inspector(inspect)), make).inputs

    def explain(self, args: Sequence[str], old: CompileLog) -> list[str]:
        """What `compile` would do with each stage, and how its key differs from the one in `old`."""
        cmdline.require_plain_phase(args)
        try:
            with self._staged(args) as call:
                return call.explain(old)
        except Uncacheable as reason:
            return [f"nvcc runs as a whole: {reason}"]
        except CompileError as error:
            return [f"it does not preprocess: {error.output.strip()}"]

    def _make_object(self, args: Sequence[str], name: str, inspect: Inspect | None, source: str, only: str) -> Result:
        with self._staged(args, name, inspect, source, only) as call:
            compiled = call.compile()
            entry = {
                "data": compiled.data,
                "printed": os.fsencode(self.cache.portable(self._local(compiled.printed))),
                "trail": files.pack(compiled.log),
            }
            if self._measure:
                entry["device code"] = files.pack(
                    compile_log.collect_device_code(call.keep, _source(args), compiled.log.kernels)
                )
            if cmdline.has(args, *depfile.ALL, *depfile.NOT_SYSTEM):
                listed = call.prerequisites(with_system=cmdline.has(args, *depfile.ALL))
                entry["listed"] = os.fsencode(self.cache.portable(self._local("\n".join(listed))))
        return Result(entry, compiled.inputs)

    def _local(self, text: str) -> str:
        """Messages and depfiles name the files that are really there."""
        return text.replace(build_env.STAND_IN, self._build_env) if self._build_env else text

    @contextmanager
    def _staged(
        self,
        args: Sequence[str],
        name: str = OBJECT_NAME,
        inspect: Inspect | None = None,
        source: str = "",
        only: str = "",
    ) -> Iterator["StagedCall"]:
        # Imported here, so that a hit on the whole object doesn't pay for them.
        from pipeline.nvcc import families
        from pipeline.nvcc.keys import Site
        from pipeline.nvcc.staged_call import StagedCall

        tools = self.toolchain(args)
        reuse = self._reuse if tools.has_fast_compile else Reuse.OFF
        with self.scratch.folder() as keep:
            site = Site(
                toolchain_id=tools.id,
                keep=keep,
                base=self._base,
                folder=self._folder,
                roots=self.cache.roots,
                source=source or _source(args),
                measure=self._measure,
                reuse=reuse,
                families=families.BY_RELEASE.get(tools.version, ()) if reuse != Reuse.OFF else (),
                has_gcc=tools.has_gcc,
                build_env=self._build_env,
                only=only,
            )
            try:
                yield StagedCall(self.nvcc, args, name, site, self.cache, self.headers, self._elsewhere, inspect)
            except CompileError as error:
                if not error.is_verdict:
                    raise
                # A stage's own command names temporary files, so show one that can be pasted.
                whole = CompileError([self.nvcc, *args, "-o", os.devnull], self._local(error.output), error.status)
                whole.transcript = error.transcript and self._local(error.transcript)
                raise whole from None

    def _plain(self, args: Sequence[str]) -> Built:
        with self.scratch.folder() as keep:
            output = keep / OBJECT_NAME
            rules = output.with_suffix(".d")
            cmd = [self.nvcc, *args]
            users_folder = cmdline.last(args, "-keep-dir", "--keep-dir")
            if not users_folder:
                cmd += ["--keep", "--keep-dir", str(keep)]  # so that the object holds no random file name
            cmd += ["-o", str(output), *depfile.options(rules)]
            watch = Watch()
            printed = process.run(cmd, env={"TMPDIR": str(keep)}, error=CompileError)
            if not output.is_file():
                raise CompileError(cmd, f"{printed}nvcc did not write {output}", 0)
            read = [path for path in depfile.prerequisites(rules) if os.path.isfile(path)]
            every = cmdline.with_hidden(args)
            host_args = [*cmdline.for_preprocessor(every), *cmdline.for_host_compiler(every)]
            inputs = self.headers.inputs([self.toolchain(args).cxx, *host_args], read, watch)
            inputs |= watch.inputs(cmdline.named_files(args))
            code = compile_log.collect_device_code(Path(users_folder or keep), _source(args))
            return Built(output.read_bytes(), printed, inputs, device_code=code)


def _names_of_working_folder() -> str:
    """CUDA's tools record the real path, and gcc the one by which the shell came here."""
    real, by_shell = os.getcwd(), os.environ.get("PWD", "")
    return f"{real} as {by_shell}" if by_shell != real and os.path.realpath(by_shell or "/") == real else real


def _inspector(inspect: Inspect | None) -> list[str]:
    """A hit is not inspected again, so it must have passed this release's inspection."""
    return [own_digest()] if inspect else []


def _source(args: Sequence[str]) -> str:
    return next((arg for arg in args if arg.endswith((".cu", ".cpp"))), "")
