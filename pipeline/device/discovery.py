"""Finding the devices to run on, and building the harness that runs candidates there.

A run with nothing to do asks only for `signs`, so what compiles is imported where it is used.
"""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pipeline.device.device import Device, Emulator, Gpu, Seat, StandInGpu
from pipeline.errors import PipelineError
from pipeline.model.archs import Backend
from pipeline.nvcc.compiler import Built, Compiler
from pipeline.project import layout
from pipeline.project.settings import WantedDevice
from pipeline.store.inputs import Inputs
from pipeline.system import files

if TYPE_CHECKING:
    from pipeline.device.harness import Survey
    from pipeline.device.pools import RemoteGpus
    from pipeline.system.workers import Worker

_GPU_TYPES = {Backend.REAL: Gpu, Backend.EMULATED: StandInGpu}

_DRIVER_FILES = ("/dev/nvidia*", "/dev/dxg", "/dev/nvmap", "/proc/driver/nvidia/gpus/*")


class NoGpu(PipelineError):
    """The message says why not."""


class _Found(NamedTuple):
    model: Device  # with no seats yet
    seat: Seat


def probe(compiler: Compiler, harness: bytes, remote: "RemoteGpus | None" = None) -> Sequence[Device]:
    """Each model of GPU on this machine, or else those that the cluster's workers declare."""
    from pipeline.device.pools import Place
    from pipeline.system.workers import Worker

    if not remote:
        return _by_model(_ask(compiler, harness, Worker(), address=""))
    found: list[_Found] = []
    for address, declared in remote.counts().items():
        try:
            found += _ask(compiler, harness, remote.worker([Place(address, {})]), address)[:declared]
        except NoGpu as why:
            raise PipelineError(f"the worker at {address} declares a GPU, but {why}") from None
    return _by_model(found)


def _ask(compiler: Compiler, harness: bytes, worker: "Worker", address: str) -> list[_Found]:
    from pipeline.device.harness import survey_gpus

    with compiler.scratch.folder() as folder:
        path = folder / layout.HARNESS_NAME
        files.write(path, harness)
        worker.provide([folder])
        try:
            survey = worker.call(survey_gpus, str(path))
        finally:
            worker.stop()
    if not survey.gpus:
        raise NoGpu(_why_none(survey, compiler))
    if survey.visible:
        entries = [entry.strip() for entry in survey.visible.split(",")]
    else:
        entries = [str(number) for number in range(len(survey.gpus))]
    gpu_type = _GPU_TYPES[survey.backend]
    return [
        _Found(gpu_type(gpu.name, gpu.sm), Seat(entry, survey.driver, address, gpu.uuid or f"{address} {entry}"))
        for gpu, entry in zip(survey.gpus, entries, strict=False)
    ]


def _by_model(found: Iterable[_Found]) -> Sequence[Device]:
    seats: defaultdict[Device, list[Seat]] = defaultdict(list)
    for gpu in found:
        seats[gpu.model].append(gpu.seat)
    return [type(model)(model.name, model.sm, tuple(own)) for model, own in seats.items()]


def _why_none(survey: "Survey", compiler: Compiler) -> str:
    from pipeline.device.harness import Code

    if not survey.driver:
        return "there is no NVIDIA driver"
    if survey.error == Code.INSUFFICIENT_DRIVER:
        return f"the driver is too old: it runs CUDA {survey.driver}, and nvcc is {compiler.toolchain().version}"
    if survey.error not in (Code.SUCCESS, Code.NO_DEVICE):
        return f"the driver fails with CUDA error {survey.error}"
    if survey.visible is None:
        return "the driver finds no GPU"
    return f"the driver finds no GPU with CUDA_VISIBLE_DEVICES='{survey.visible}'"


class Setup(NamedTuple):
    devices: Sequence[Device]
    contents: dict[Path, bytes]  # the files that it takes to run candidates on them
    inputs: Inputs


def set_up(compiler: Compiler, args: Sequence[str], wanted: WantedDevice, remote: "RemoteGpus | None") -> Setup:
    """`args` name the host compiler."""

    if remote and not remote.counts():
        remote = None
    if wanted == WantedDevice.EMULATOR:
        return _on_emulator([Emulator(why_no_gpu="device=emulator")], compiler, args)
    if wanted == WantedDevice.AUTO and not (signs() or remote):
        return _on_emulator([Emulator(why_no_gpu="no GPU found")], compiler, args)
    harness = gpu_harness(compiler, args)
    try:
        gpus = probe(compiler, harness.data, remote)
    except NoGpu as why:
        if wanted == WantedDevice.GPU:
            raise PipelineError(f"device=gpu, but {why}") from None
        return _on_emulator([Emulator(why_no_gpu=str(why))], compiler, args)
    # The emulator still verifies the architectures that these GPUs don't run.
    setup = _on_emulator(gpus, compiler, args)
    return Setup(gpus, setup.contents | {layout.harness(Backend.REAL): harness.data}, setup.inputs | harness.inputs)


def signs() -> list[str]:
    """What changes when the GPUs do, found without starting CUDA. Empty on a machine with none."""
    found = sorted(path for pattern in _DRIVER_FILES for path in glob.glob(pattern) if "uvm" not in path)
    if not found:
        return []
    return [*found, files.digest("/proc/driver/nvidia/version")]


def local_gpus(compiler: Compiler) -> Sequence[Device]:
    """Raises `NoGpu` if the driver has none."""

    return probe(compiler, gpu_harness(compiler, []).data)


def native(compiler: Compiler) -> list[int]:
    """The compute capabilities of this machine's GPUs."""
    if not signs():
        return []
    key = compiler.key("native", [], signs(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    store = compiler.store.local
    if entry := store.get(key):
        return list(entry["sms"])

    try:
        sms = [gpu.sm for gpu in local_gpus(compiler)]
    except NoGpu as why:
        raise PipelineError(f"'native' needs a GPU, but {why}") from None
    store.put(key, {"sms": bytes(sms)})
    return sms


def gpu_harness(compiler: Compiler, args: Sequence[str]) -> Built:
    from pipeline.nvcc import host

    return host.link(compiler, [compiler.nvcc, "--no-device-link", *args], [_harness_object(compiler, args)])


def emulator_harness(compiler: Compiler, args: Sequence[str], runtime: Sequence[bytes]) -> Built:
    from pipeline.nvcc import host

    cmd = [compiler.toolchain(args).cxx, f"-Wl,-soname,{layout.HARNESS_NAME}"]
    return host.link(compiler, cmd, [_harness_object(compiler, args), *runtime], ["-ldl", "-lpthread"])


def _harness_object(compiler: Compiler, args: Sequence[str]) -> bytes:
    from pipeline.codegen.renderer import support
    from pipeline.compile import host_code

    source = Path(__file__).with_name("harness.cpp")
    files.write_all(layout.HARNESS_SOURCE, {source.name: source.read_text(), **support("kp_abi.h")})
    return host_code.compile_file(compiler, args, layout.HARNESS_SOURCE / source.name).data


def _on_emulator(devices: Sequence[Device], compiler: Compiler, args: Sequence[str]) -> Setup:
    from pipeline.emulator import build as emulator

    support_files, inputs = emulator.support(compiler, args)
    harness = emulator_harness(compiler, args, [support_files[name] for name in emulator.RUNTIME_OBJECTS])
    contents = {layout.EMULATOR / name: data for name, data in support_files.items()}
    return Setup(devices, contents | {layout.harness(Backend.EMULATED): harness.data}, inputs)
