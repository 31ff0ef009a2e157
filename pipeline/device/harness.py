"""harness.cpp from Python."""

import ctypes
import os
import re
from collections import defaultdict
from ctypes import POINTER, byref, c_int, c_int64, c_size_t, c_void_p
from enum import IntEnum
from functools import cache
from itertools import compress, count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.device.outcome import Declined, Failure, OutOfMemory, Thrown
from pipeline.errors import CannotEmulate, PipelineError
from pipeline.model.archs import Backend
from pipeline.model.findings import Finding, Found
from pipeline.model.gpus import MODELS, Model
from pipeline.project import layout
from pipeline.runtime._frameworks import CPU, CUDA
from pipeline.system import process

COPY = ".copy-"  # follows a library's path, in that of a copy which is gone once it has been loaded

_MESSAGE_BYTES = 2044  # as in kp_abi.h
_NAME_BYTES = 256  # as in cudaDeviceProp
_UUID_BYTES = 16
_DEFAULT_SHARED_BYTES = 48 << 10
_PORTABLE_CLUSTER = 8
_LIBRARY_FOLDER = r"(?<= )/[^\s:]*/include/(?=[^\s:]+:\d)"  # without it, a header has the name that it is included by
_HOST_PLACE = r"<([^<>]*)\+(0x[0-9a-f]+)>"  # a library and an offset in it


class Code(IntEnum):
    # Ours, as in kp_abi.h.
    THROWN = -2
    FAILED_CHECK = -1
    # CUDA's, as in driver_types.h.
    SUCCESS = 0
    INVALID_VALUE = 1
    MEMORY_ALLOCATION = 2
    LAUNCH_OUT_OF_RESOURCES_OLD = 7  # what CUDA called 701 before version 10.1
    INVALID_CONFIGURATION = 9
    INSUFFICIENT_DRIVER = 35
    INVALID_DEVICE_FUNCTION = 98
    NO_DEVICE = 100
    NO_KERNEL_IMAGE_FOR_DEVICE = 209
    UNSUPPORTED_PTX_VERSION = 222
    ILLEGAL_ADDRESS = 700
    LAUNCH_OUT_OF_RESOURCES = 701
    ASSERT = 710
    ILLEGAL_INSTRUCTION = 715
    MISALIGNED_ADDRESS = 716
    COOPERATIVE_LAUNCH_TOO_LARGE = 720
    NOT_SUPPORTED = 801
    CAPTURE_UNSUPPORTED = 900
    CAPTURE_UNJOINED = 904
    CAPTURE_WRONG_THREAD = 910  # the last of those for a capture
    INVALID_CLUSTER_SIZE = 912
    # The emulator's own, as in its findings.h.
    RACE = 1001
    MISSING_WAIT = 1002
    CHANGED_INPUT = 1003
    UNINITIALIZED_MBARRIER = 1004
    DEADLOCK = 1005
    DIVERGENT_BARRIER = 1006
    MISSING_PROXY_FENCE = 1007
    UNORDERED_STREAM = 1008
    LEAKED_TENSOR_MEMORY = 1009


# The candidate doesn't suit this size or this device, which is no bug.
REFUSED = {
    Code.FAILED_CHECK,
    Code.INVALID_VALUE,
    Code.MEMORY_ALLOCATION,
    Code.LAUNCH_OUT_OF_RESOURCES_OLD,
    Code.INVALID_CONFIGURATION,
    Code.LAUNCH_OUT_OF_RESOURCES,
    Code.COOPERATIVE_LAUNCH_TOO_LARGE,
    Code.INVALID_CLUSTER_SIZE,
}
UNCAPTURABLE = set(range(Code.CAPTURE_UNSUPPORTED, Code.CAPTURE_WRONG_THREAD + 1)) - {Code.CAPTURE_UNJOINED}
# No other candidate would run either.
NO_CODE = {Code.INVALID_DEVICE_FUNCTION, Code.NO_KERNEL_IMAGE_FOR_DEVICE, Code.UNSUPPORTED_PTX_VERSION}

# Any other is just a crash.
FAULTS: dict[int, Found] = {
    Code.ILLEGAL_ADDRESS: Found.ILLEGAL_ADDRESS,
    Code.ASSERT: Found.FAILED_ASSERT,
    Code.ILLEGAL_INSTRUCTION: Found.ILLEGAL_INSTRUCTION,
    Code.MISALIGNED_ADDRESS: Found.MISALIGNED_ADDRESS,
    Code.RACE: Found.RACE,
    Code.MISSING_WAIT: Found.MISSING_WAIT,
    Code.CHANGED_INPUT: Found.CHANGED_INPUT,
    Code.UNINITIALIZED_MBARRIER: Found.UNINITIALIZED_MBARRIER,
    Code.DEADLOCK: Found.DEADLOCK,
    Code.DIVERGENT_BARRIER: Found.DIVERGENT_BARRIER,
    Code.MISSING_PROXY_FENCE: Found.MISSING_PROXY_FENCE,
    Code.UNORDERED_STREAM: Found.UNORDERED_STREAM,
    Code.LEAKED_TENSOR_MEMORY: Found.LEAKED_TENSOR_MEMORY,
    Code.CAPTURE_UNJOINED: Found.UNORDERED_STREAM,
}


class Value(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("sizes", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("count", c_int64),
        ("integer", c_int64),
        ("real", ctypes.c_double),
        ("present", ctypes.c_bool),
    )


class Status(ctypes.Structure):
    _fields_ = (("code", c_int), ("message", ctypes.c_char * _MESSAGE_BYTES))


class Restore(ctypes.Structure):
    _fields_ = (("to", c_void_p), ("source", c_void_p), ("bytes", c_size_t))


class Filler(NamedTuple):
    """What the emulator gives for memory that was never written. See `Options` in its findings.h."""

    byte: int = 0xFF
    reader: int = -1  # all of them


class Launched(NamedTuple):
    kernel: str  # mangled
    blocks: int
    threads: int
    shared_bytes: int
    cluster: int

    @property
    def needs_opt_in(self) -> bool:
        """To its shared memory or its cluster, by an attribute that each device has."""
        return self.shared_bytes > _DEFAULT_SHARED_BYTES or self.cluster > _PORTABLE_CLUSTER


class FoundGpu(NamedTuple):
    name: str
    sm: int
    uuid: str  # empty if the driver gives none


class Survey(NamedTuple):
    gpus: list[FoundGpu]
    backend: Backend
    visible: str | None  # CUDA_VISIBLE_DEVICES
    error: int  # from counting the devices
    driver: str  # the newest CUDA that it runs; empty if there is no driver


class Harness:
    """Linked with CUDA's runtime."""

    backend = Backend.REAL
    dlpack_device = CUDA

    def __init__(self, library: ctypes.CDLL) -> None:
        self.c = library

    def require(self, error: int) -> None:
        if error == Code.MEMORY_ALLOCATION:
            raise MemoryError("the device is out of memory")
        if error:
            self.c.kp_error_text.restype = ctypes.c_char_p
            raise PipelineError(f"CUDA error {error}: {self.c.kp_error_text(error).decode(errors='replace')}")

    def total_memory(self) -> int:
        total = c_size_t()
        self.require(self.c.kp_total_memory(byref(total)))
        return total.value

    def configure(self, op: str, gpu: Model, check_races: bool) -> None:
        """Hardware has nothing to be told."""

    def told_apart(self, op: str, gpu: Model) -> set[Model]:
        """Where the op's calls so far as this `gpu` might have gone otherwise."""
        return set(MODELS)

    def stop_watching(self) -> None:
        """Undoes `configure`."""

    def label(self, address: c_void_p, name: str, read_only: bool) -> None:
        """Hardware can't say which tensor a fault was in."""

    def smoke_run(self, steps: int) -> None:
        """Until the next `configure`, only the first and last blocks of a launch run, each for so many `steps`."""
        raise NotImplementedError

    def is_whole(self) -> bool:
        """Whether those blocks ran to their end, in the last call."""
        raise NotImplementedError

    def reach(self, address: c_void_p) -> int:
        """How many bytes into this allocation they got."""
        raise NotImplementedError

    def launched(self) -> tuple[Launched, ...]:
        """By the last call. Hardware doesn't say."""
        return ()

    def steps(self) -> int:
        """The counted work of the last call. Hardware counts none."""
        return 0

    def lines(self, function: Any) -> set[str]:
        """Each "file:line" that the kernels in a function's library have code for."""
        raise NotImplementedError

    def start_counting(self) -> None:
        """Until the next `configure`."""
        raise NotImplementedError

    def counted(self) -> list[str]:
        """See describe_counts in the emulator's counts.h."""
        raise NotImplementedError

    def fill(self, filler: Filler) -> None:
        """Hardware's memory holds whatever it held."""

    def hazards(self) -> list[Finding]:
        """Of the last call."""
        return []

    def unwritten_reads(self) -> list[str]:
        """Describes each instruction that has read unwritten memory since `forget_unwritten_reads`."""
        return []

    def forget_unwritten_reads(self) -> None:
        """Hardware knows of none."""

    def explain(self, code: int, message: str) -> Exception:
        """The exception for a call of a candidate that ended with `code`."""
        is_cudas = code > Code.SUCCESS
        return _exception(code, f"{message} (CUDA error {code})" if is_cudas else message)


class EmulatorHarness(Harness):
    """Linked with the emulator's runtime."""

    backend = Backend.EMULATED
    dlpack_device = CPU

    def __init__(self, library: ctypes.CDLL) -> None:
        super().__init__(library)
        # These are never cleared, since host code may keep an answer from one call for the next.
        self._told_apart: defaultdict[tuple[str, Model], Any] = defaultdict(ctypes.c_bool * len(MODELS))
        self.c.kp_emulator_is_whole.restype = ctypes.c_bool
        self.c.kp_emulator_reach.restype = c_size_t
        self.c.kp_emulator_steps.restype = c_int64
        self.c.kp_emulator_lines.restype = ctypes.c_char_p

    def configure(self, op: str, gpu: Model, check_races: bool) -> None:
        self.c.kp_emulator_configure(gpu.sm, check_races)
        self.c.kp_emulator_imitate(gpu.sm, gpu.name.encode(), self._told_apart[op, gpu])

    def told_apart(self, op: str, gpu: Model) -> set[Model]:
        return set(compress(MODELS, self._told_apart[op, gpu]))

    def stop_watching(self) -> None:
        self.c.kp_emulator_stop_watching()

    def label(self, address: c_void_p, name: str, read_only: bool) -> None:
        self.c.kp_emulator_label(address, name.encode(), read_only)

    def smoke_run(self, steps: int) -> None:
        self.c.kp_emulator_smoke_run(c_int64(steps))

    def is_whole(self) -> bool:
        return bool(self.c.kp_emulator_is_whole())

    def reach(self, address: c_void_p) -> int:
        return int(self.c.kp_emulator_reach(address))

    def launched(self) -> tuple[Launched, ...]:
        rows = map(str.split, _listed(self.c.kp_emulator_launched))
        return tuple(Launched(kernel, *map(int, numbers)) for kernel, *numbers in rows)

    def steps(self) -> int:
        return int(self.c.kp_emulator_steps())

    def lines(self, function: Any) -> set[str]:
        return set(os.fsdecode(self.c.kp_emulator_lines(function)).splitlines())

    def start_counting(self) -> None:
        self.c.kp_emulator_start_counting()

    def counted(self) -> list[str]:
        return _listed(self.c.kp_emulator_counted)

    def fill(self, filler: Filler) -> None:
        self.c.kp_emulator_fill(filler.byte, filler.reader)

    def hazards(self) -> list[Finding]:
        found = []
        for text in _listed(self.c.kp_emulator_hazard):
            kind, _, message = text.partition(": ")
            found.append(Finding(Found(kind), message))
        return found

    def unwritten_reads(self) -> list[str]:
        return _listed(self.c.kp_emulator_unwritten_read)

    def forget_unwritten_reads(self) -> None:
        self.c.kp_emulator_forget_unwritten_reads()

    def limit(self, steps: int) -> None:
        """Of each call, until the next `configure`."""
        self.c.kp_emulator_limit(c_int64(steps))

    def fault(self) -> Exception | None:
        """What has ended a package's last call."""
        cause = ctypes.c_char_p()
        code = self.c.kp_emulator_fault(byref(cause))
        return self.explain(code, (cause.value or b"").decode(errors="replace")) if code else None

    def ever_launched(self) -> set[str]:
        return set(_listed(self.c.kp_emulator_ever_launched))

    def explain(self, code: int, message: str) -> Exception:
        cause = re.sub(f"(?:{_HOST_PLACE})+", lambda places: _host_line(places[0]), message)
        cause = re.sub(_LIBRARY_FOLDER, "", cause)
        if code == Code.NOT_SUPPORTED:
            return CannotEmulate(cause)
        if code > Code.SUCCESS and code not in REFUSED | NO_CODE | UNCAPTURABLE:
            return Failure(FAULTS.get(code, Found.CRASH), cause, sticky=True, lacks_lines=True)
        return _exception(code, cause)


@cache
def load(path: str) -> Harness:
    library = ctypes.CDLL(path)
    kind = EmulatorHarness if hasattr(library, "kp_emulator_configure") else Harness
    return kind(library)


def survey_gpus(path: str) -> Survey:
    harness = load(path)
    found, version = c_int(), c_int()
    error = harness.c.kp_count_devices(byref(found), byref(version))
    gpus = [] if error else [_describe(harness, number) for number in range(found.value)]
    return Survey(gpus, harness.backend, os.environ.get("CUDA_VISIBLE_DEVICES"), error, _spelled(version.value))


def _describe(harness: Harness, number: int) -> FoundGpu:
    name = ctypes.create_string_buffer(_NAME_BYTES)
    sm = c_int()
    uuid = ctypes.create_string_buffer(_UUID_BYTES)
    harness.require(harness.c.kp_describe_device(number, name, byref(sm), uuid))
    return FoundGpu(name.value.decode(errors="replace"), sm.value, uuid.raw.hex() if any(uuid.raw) else "")


def _spelled(version: int) -> str:
    """CUDA writes 12.9 as 12090."""
    major, rest = divmod(version, 1000)
    return f"{major}.{rest // 10}" if version else ""


def _exception(code: int, cause: str) -> Exception:
    if code in NO_CODE:
        return PipelineError(f"the build has no code that this GPU can run: {cause}")
    if code == Code.FAILED_CHECK:
        return Declined(Found.REFUSED_LAUNCH, cause)
    if code == Code.MEMORY_ALLOCATION:
        return OutOfMemory(Found.REFUSED_LAUNCH, cause)
    if code in UNCAPTURABLE:
        return Failure(Found.UNCAPTURABLE, cause)
    if code == Code.THROWN:
        return Thrown(Found.CRASH, cause)
    if code in REFUSED:
        return Failure(Found.REFUSED_LAUNCH, cause)
    return Failure(FAULTS.get(code, Found.CRASH), cause, sticky=True)


def _listed(item_at: Any) -> list[str]:
    """Calls a C function that gives a string for each index, and then null."""
    item_at.restype = ctypes.c_char_p
    items = (item_at(c_size_t(index)) for index in count())
    return [item.decode(errors="replace") for item in takewhile(bool, items)]


def _host_line(places: str) -> str:
    """The innermost line of the user's own files in a backtrace, if the library has lines."""
    for library, offset in re.findall(_HOST_PLACE, places):
        if not Path(library).resolve().is_relative_to(layout.BUILD.resolve()):
            continue
        for line in process.run(["addr2line", "--inlines", "--exe", library.partition(COPY)[0], offset]).splitlines():
            place = line.partition(" (discriminator")[0].removeprefix(f"{Path.cwd()}/").removeprefix("./")
            if re.fullmatch(r"[^/?].*:[1-9]\d*", place):
                return f" at {place}"
    return ""
