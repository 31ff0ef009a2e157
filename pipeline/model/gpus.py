"""Real GPUs and their limits, which the emulator imitates.

The limits are those of the CUDA Programming Guide and the toolkit's cuda_occupancy.h, and the counts of multiprocessors
are from NVIDIA's data sheets.
"""

from typing import NamedTuple

from pipeline.errors import PipelineError, suggestion


class Capability(NamedTuple):
    """What the GPUs of one compute capability have in common."""

    sm: int
    threads: int  # that a multiprocessor holds, like the next two
    blocks: int
    shared_kib: int
    block_shared_kib: int  # if its kernel opts in
    cluster: int  # blocks, likewise
    gpus: dict[str, int]  # the multiprocessors of each, with the largest first
    block_registers: int = 65536  # every multiprocessor has 65,536


CAPABILITIES = (
    Capability(50, 2048, 32, 64, 48, 1, {"GTX 750 Ti": 5}),
    Capability(52, 2048, 32, 96, 48, 1, {"M40": 24}),
    Capability(53, 2048, 32, 64, 48, 1, {"Jetson TX1": 2}, block_registers=32768),
    Capability(60, 2048, 32, 64, 48, 1, {"P100": 56}),
    Capability(61, 2048, 32, 96, 48, 1, {"P40": 30}),
    Capability(62, 2048, 32, 64, 48, 1, {"Jetson TX2": 2}, block_registers=32768),
    Capability(70, 2048, 32, 96, 96, 1, {"V100": 80}),
    Capability(72, 2048, 32, 96, 96, 1, {"Jetson AGX Xavier": 8}),
    Capability(75, 1024, 16, 64, 64, 1, {"TITAN RTX": 72, "T4": 40}),
    Capability(80, 2048, 32, 164, 163, 1, {"A100": 108, "A30": 56}),
    Capability(86, 1536, 16, 100, 99, 1, {"A40": 84, "RTX 3090": 82, "A10": 72, "RTX 3060": 28}),
    Capability(87, 1536, 16, 164, 163, 1, {"Jetson AGX Orin": 16}),
    Capability(88, 1536, 16, 100, 99, 1, {}),
    Capability(89, 1536, 24, 100, 99, 1, {"L40S": 142, "RTX 4090": 128, "L4": 58}),
    Capability(90, 2048, 32, 228, 227, 16, {"H100": 132, "H200": 132, "H100 PCIe": 114}),
    Capability(100, 2048, 32, 228, 227, 16, {"B200": 148}),
    Capability(101, 1536, 24, 228, 227, 8, {}),  # what CUDA 12 calls 11.0
    Capability(103, 2048, 32, 228, 227, 16, {"B300": 148}),
    Capability(107, 1024, 16, 228, 227, 16, {}),
    Capability(110, 1536, 24, 228, 227, 8, {"Jetson AGX Thor": 20}),
    Capability(120, 1536, 24, 100, 99, 8, {"RTX PRO 6000": 188, "RTX 5090": 170, "RTX 5070": 48}),
    Capability(121, 1536, 24, 100, 99, 8, {"DGX Spark": 48}),
)


class Model(NamedTuple):
    """What the emulator can be: a real GPU, or with no name one of its capability that reports few multiprocessors.

    With few, a persistent kernel goes round its loop even on a small check.
    """

    sm: int
    name: str = ""

    @property
    def word(self) -> str:
        """As one would type it."""
        return self.name.replace(" ", "") or f"sm_{self.sm}"

    def __str__(self) -> str:
        if self.name:
            return f"{self.name} (sm_{self.sm})"
        names = ", ".join(gpu.name for gpu in GPUS if gpu.sm == self.sm)
        return f"sm_{self.sm} ({names})" if names else f"sm_{self.sm}"


MODELS = tuple(Model(capability.sm, name) for capability in CAPABILITIES for name in ("", *capability.gpus))
GPUS = tuple(model for model in MODELS if model.name)


def named(word: str) -> Model:
    """By a GPU's name in any case and with or without its spaces, or by a capability such as sm_86."""
    known = {model.word.lower(): model for model in MODELS}
    if model := known.get(word.replace(" ", "").lower()):
        return model
    raise PipelineError(f"there is no GPU '{word}'{suggestion(word, [gpu.name for gpu in GPUS])}; see `doit gpus`")
