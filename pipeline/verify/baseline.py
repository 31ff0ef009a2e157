"""Timed workloads' arguments, which stay on the device, and holding results there against the default's."""

import ctypes
import math
from collections.abc import Mapping
from ctypes import byref, c_double, c_int, c_size_t
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from pipeline.compile.builder import Builder
from pipeline.device import harness
from pipeline.device.linker import LINKERS
from pipeline.model.archs import Backend, Target
from pipeline.model.library import Source
from pipeline.model.op import Variant
from pipeline.project import layout
from pipeline.system import files
from pipeline.verify import builds, compare, inputs, mismatch, orders, placement, tolerance
from pipeline.verify.builds import Entry
from pipeline.verify.device_array import DeviceArray
from pipeline.verify.launch import Launch, function_at
from pipeline.verify.layouts import Layout
from pipeline.verify.numpy_dtypes import Array, Dtype
from pipeline.verify.tolerance import Bounds
from pipeline.verify.trial import Case, Trial, reference_at

# What results hold before each run. They differ, so that an element which neither writes shows too.
_BEFORE_DEFAULT = 0x7B
_BEFORE_CANDIDATE = 0xFF
_ROUNDINGS = 2  # each of the two may be as far from the truth as the tolerance allows
_BITS_PER_BYTE = 8
# The scale of a result is judged by a few pieces of it.
_PIECES = 16
_PIECE_ELEMENTS = 4096

_SHARE_OF_MEMORY = 1 / 2  # the rest is for candidates' scratch memory, and for other processes
_COPIES_OF_WRITTEN = 3  # at most: itself, its original and the default's result

_SOURCE = Path(__file__).with_name("differences.cu")


class Baseline(NamedTuple):
    default: Entry
    comparer: Entry  # differences.cu


class _Format(ctypes.Structure):
    """As in differences.cu."""

    _fields_ = (("bytes", c_int), ("mantissa_bits", c_int), ("least_exponent", c_int))


class BaselineResults:
    """The default's results, which stay on the device beside the arguments."""

    def __init__(self, trial: Trial, launch: Launch, scalars: Mapping[str, Any], baseline: Baseline) -> None:
        self._trial = trial
        self._launch = launch
        self._scalars = scalars
        self._comparer = baseline.comparer
        self._run(baseline.default, _BEFORE_DEFAULT)
        written = {name: array for name, array in launch.arrays.items() if trial.op.parameter(name).is_written}
        self._wanted = {name: array.twin().copy_from(array) for name, array in written.items()}
        self._numbers = launch.numbers()
        self._limits = {name: _limits(trial, name, want.dtype, _pieces(want)) for name, want in self._wanted.items()}

    def disagreement(self, entry: Entry) -> str | None:
        """Holding the default against itself finds what it leaves unwritten, or computes differently each time."""
        self._run(entry, _BEFORE_CANDIDATE)
        if compare.has_own_comparison(self._trial):
            return self._rejection()
        causes = chain(map(self._difference, self._wanted), map(self._number_difference, self._numbers))
        return next(filter(None, causes), None)

    def _run(self, entry: Entry, before: int) -> None:
        self._trial.device()
        self._launch.reset(before)
        self._launch.run(entry)

    def _rejection(self) -> str | None:
        """The reference's own `compare` needs everything on the host."""
        launch = self._launch
        got = {name: launch.arrays[name].read() for name in self._wanted}
        want = {name: mismatch.widened(array.read()) for name, array in self._wanted.items()}
        got |= {name: number[0] for name, number in launch.numbers().items()}
        want |= {name: number[0] for name, number in self._numbers.items()}
        given = {name: array for name, array in launch.arrays.items() if name not in self._wanted} | launch.originals
        arguments = {**self._scalars, **{name: array.read() for name, array in given.items()}}
        return compare.rejection(self._trial, Case(arguments, expected={}), got, want)

    def _difference(self, name: str) -> str | None:
        got, want, limits = self._launch.arrays[name], self._wanted[name], self._limits[name]
        if not _may_differ(got, want, limits, self._comparer):
            return None
        poison = None if name in self._launch.originals else mismatch.all_bits_set(got.shape, got.dtype)
        wide = mismatch.widened(want.read())
        return mismatch.mismatch(name, got.read(), wide, limits, poison, oracle="the default")

    def _number_difference(self, name: str) -> str | None:
        got, want = self._launch.numbers()[name], self._numbers[name]
        return mismatch.mismatch(name, got, want, _limits(self._trial, name, got.dtype, want), oracle="the default")


def _limits(trial: Trial, name: str, dtype: Dtype, sample: Array) -> Bounds:
    with np.errstate(all="ignore"):
        single = trial.bounds(name, dtype, mismatch.widened(sample))
    return Bounds(_ROUNDINGS * single.rtol, _ROUNDINGS * single.atol, row_share=_ROUNDINGS * single.row_share)


def _pieces(array: DeviceArray) -> Array:
    size = array.placement.size
    step = max(size // _PIECES, _PIECE_ELEMENTS)
    pieces = [array.download(start, min(_PIECE_ELEMENTS, size - start)) for start in range(0, size, step)]
    return np.concatenate([np.empty(0, array.dtype), *pieces])


def _may_differ(got: DeviceArray, want: DeviceArray, limits: Bounds, comparer: Entry) -> bool:
    form = _format(got.dtype)
    found = c_int()
    function = function_at(comparer)
    count = c_size_t(got.bytes // form.bytes)
    tolerance = c_double(limits.rtol), c_double(limits.atol)
    got.device.require(function(got.memory, want.memory, count, form, *tolerance, byref(found)))
    return bool(found.value)


def _format(dtype: Dtype) -> _Format:
    """A complex number counts as two real ones."""
    if tolerance.is_exact(dtype):
        return _Format(bytes=dtype.itemsize)
    limits = tolerance.limits_of(dtype)
    return _Format(bytes=limits.bits // _BITS_PER_BYTE, mantissa_bits=limits.nmant, least_exponent=limits.minexp)


class ResidentInputs:
    """Of one timed workload."""

    def __init__(self, trial: Trial) -> None:
        op = trial.op
        reference = reference_at(op.reference)
        arguments = inputs.arguments(reference, op, trial.variant, trial.workload, is_timed=True)
        self.trial = trial
        self.leading_ms = math.inf  # the best time of a candidate that was right
        self._scalars = {name: value for name, value in arguments.items() if not isinstance(value, np.ndarray)}
        self._baseline_results: dict[Baseline, BaselineResults] = {}
        orders_given = orders.of_arguments(arguments).items()
        whole = {name: order for name, order in orders_given if len(order) == len(op.shape(name, trial.workload))}
        self.launch = Launch(replace(trial, layout=Layout(orders=whole)), self._scalars)
        for name, array in self.launch.arrays.items():
            if name not in arguments:
                continue
            tensor = arguments[name]
            is_whole = tensor.size == math.prod(array.shape)
            if is_whole:
                array.upload(array.placement.memory_for(tensor))
            else:
                array.tile(tensor)
        self.launch.keep_originals()

    def baseline_results(self, baseline: Baseline) -> BaselineResults:
        if baseline not in self._baseline_results:
            self._baseline_results = {baseline: BaselineResults(self.trial, self.launch, self._scalars, baseline)}
        return self._baseline_results[baseline]


_kept: list[ResidentInputs] = []  # all of one variant, oldest first


def resident_inputs(trial: Trial) -> ResidentInputs:
    """The parent gives a GPU to one variant at a time, so another variant's are not wanted again."""
    if _kept and _subject(_kept[0].trial) != _subject(trial):
        discard_resident_inputs()
    for resident in _kept:
        if resident.trial.workload == trial.workload:
            return resident
    room = harness.load(trial.harness).total_memory() * _SHARE_OF_MEMORY - _bytes(trial)
    # Workloads come round in the same order, so the oldest is the next to be wanted.
    while _kept and sum(_bytes(resident.trial) for resident in _kept) > room:
        _kept.pop()
    _kept.append(ResidentInputs(trial))
    return _kept[-1]


def discard_resident_inputs() -> None:
    _kept.clear()


def _subject(trial: Trial) -> tuple[str, Variant]:
    return trial.op.name, trial.variant


def _bytes(trial: Trial) -> int:
    total = 0
    for name in trial.op.tensors(trial.workload):
        copies = _COPIES_OF_WRITTEN if trial.op.parameter(name).is_written else 1
        total += copies * placement.of_call(trial, name).size * placement.dtype_of(trial, name).itemsize
    return total


def build_comparer(builder: Builder, backend: Backend, target: Target, folder: Path) -> Entry:
    # A copy has the same path, and so the same keys, in every installation.
    copy = layout.HARNESS_SOURCE / _SOURCE.name
    files.write(copy, _SOURCE.read_text())
    # The library's own flags, such as fast math, must not reach it.
    recipe = replace(builder.recipe, nvcc_flags=tuple(builder.recipe.host_compiler_args()), sources=(), generators=())
    plain = Builder(builder.tools, recipe)
    library = LINKERS[backend].loadable(plain, plain.compile_source(Source(str(copy), (target,))), target)
    return Entry(builds.place(library.data, folder), "kp_may_differ")
