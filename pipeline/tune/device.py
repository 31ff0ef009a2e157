"""Finding the devices to tune on, and building the harness that runs candidates there.

A run with nothing to do asks only for `signs`, so what compiles is imported where it is used.
"""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pipeline.devices.device import Device, Emulator
from pipeline.errors import PipelineError
from pipeline.model.flavour import Flavour
from pipeline.nvcc.compiler import Built, Compiler
from pipeline.project import layout
from pipeline.project.settings import WantedDevice
from pipeline.store.inputs import Inputs
from pipeline.system import files

if TYPE_CHECKING:
    from pipeline.tune.pools import RemoteGpus

_DRIVER_FILES = ("/dev/nvidia*", "/dev/dxg", "/dev/nvmap", "/proc/driver/nvidia/gpus/*")


class Setup(NamedTuple):
    devices: Sequence[Device]
    contents: dict[Path, bytes]  # the files that it takes to run candidates on them
    inputs: Inputs


def set_up(compiler: Compiler, args: Sequence[str], wanted: WantedDevice, remote: "RemoteGpus | None") -> Setup:
    """`args` name the host compiler."""
    from pipeline.tune.probing import NoGpu, probe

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
    return Setup(gpus, setup.contents | {layout.harness(Flavour.REAL): harness.data}, setup.inputs | harness.inputs)


def signs() -> list[str]:
    """What changes when the GPUs do, found without starting CUDA. Empty on a machine with none."""
    found = sorted(path for pattern in _DRIVER_FILES for path in glob.glob(pattern) if "uvm" not in path)
    if not found:
        return []
    return [*found, files.digest("/proc/driver/nvidia/version")]


def local_gpus(compiler: Compiler) -> Sequence[Device]:
    """Raises `probing.NoGpu` if the driver has none."""
    from pipeline.tune.probing import probe

    return probe(compiler, gpu_harness(compiler, []).data)


def native(compiler: Compiler) -> list[int]:
    """The compute capabilities of this machine's GPUs."""
    if not signs():
        return []
    key = compiler.key("native", [], signs(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    store = compiler.store.local
    if entry := store.get(key):
        return list(entry["sms"])
    from pipeline.tune.probing import NoGpu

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
    from pipeline.codegen.render import support
    from pipeline.compiling import host_code

    source = Path(__file__).with_name("harness.cpp")
    files.write_all(layout.HARNESS_SOURCE, {source.name: source.read_text(), **support("kp_abi.h")})
    return host_code.compile_file(compiler, args, layout.HARNESS_SOURCE / source.name).data


def _on_emulator(devices: Sequence[Device], compiler: Compiler, args: Sequence[str]) -> Setup:
    from pipeline.emulator import build as emulator

    support_files, inputs = emulator.support(compiler, args)
    harness = emulator_harness(compiler, args, [support_files[name] for name in emulator.RUNTIME_OBJECTS])
    contents = {layout.EMULATOR / name: data for name, data in support_files.items()}
    return Setup(devices, contents | {layout.harness(Flavour.EMULATED): harness.data}, inputs)
