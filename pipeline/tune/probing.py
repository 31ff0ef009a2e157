"""Asking the driver for its GPUs. A worker does it, since the doit process must never touch CUDA."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pipeline.devices.device import Device, Gpu, Seat, StandInGpu
from pipeline.errors import PipelineError
from pipeline.model.flavour import Flavour
from pipeline.nvcc.compiler import Compiler
from pipeline.project import layout
from pipeline.system import files
from pipeline.system.workers import Worker
from pipeline.tune.pools import Place, RemoteGpus
from pipeline.tune.worker import harness as worker_side
from pipeline.tune.worker.codes import Code
from pipeline.tune.worker.harness import Survey

_GPU_TYPES = {Flavour.REAL: Gpu, Flavour.EMULATED: StandInGpu}


class NoGpu(PipelineError):
    """The message says why not."""


class _Found(NamedTuple):
    model: Device  # with no seats yet
    seat: Seat


def probe(compiler: Compiler, harness: bytes, remote: RemoteGpus | None = None) -> Sequence[Device]:
    """Each model of GPU on this machine, or else those that the cluster's workers declare."""
    if not remote:
        return _by_model(_ask(compiler, harness, Worker(), address=""))
    found: list[_Found] = []
    for address, declared in remote.counts().items():
        try:
            found += _ask(compiler, harness, remote.worker([Place(address, {})]), address)[:declared]
        except NoGpu as why:
            raise PipelineError(f"the worker at {address} declares a GPU, but {why}") from None
    return _by_model(found)


def _ask(compiler: Compiler, harness: bytes, worker: Worker, address: str) -> list[_Found]:
    with compiler.scratch.folder() as folder:
        path = folder / layout.HARNESS_NAME
        files.write(path, harness)
        worker.provide([folder])
        try:
            survey = worker.call(worker_side.survey, str(path))
        finally:
            worker.stop()
    if not survey.gpus:
        raise NoGpu(_why_none(survey, compiler))
    if survey.visible:
        entries = [entry.strip() for entry in survey.visible.split(",")]
    else:
        entries = [str(number) for number in range(len(survey.gpus))]
    gpu_type = _GPU_TYPES[survey.flavour]
    return [
        _Found(gpu_type(gpu.name, gpu.sm), Seat(entry, survey.driver, address, gpu.uuid or f"{address} {entry}"))
        for gpu, entry in zip(survey.gpus, entries, strict=False)
    ]


def _by_model(found: Iterable[_Found]) -> Sequence[Device]:
    seats: defaultdict[Device, list[Seat]] = defaultdict(list)
    for gpu in found:
        seats[gpu.model].append(gpu.seat)
    return [type(model)(model.name, model.sm, tuple(own)) for model, own in seats.items()]


def _why_none(survey: Survey, compiler: Compiler) -> str:
    if not survey.driver:
        return "there is no NVIDIA driver"
    if survey.error == Code.INSUFFICIENT_DRIVER:
        return f"the driver is too old: it runs CUDA {survey.driver}, and nvcc is {compiler.toolchain().version}"
    if survey.error not in (Code.SUCCESS, Code.NO_DEVICE):
        return f"the driver fails with CUDA error {survey.error}"
    if survey.visible is None:
        return "the driver finds no GPU"
    return f"the driver finds no GPU with CUDA_VISIBLE_DEVICES='{survey.visible}'"
