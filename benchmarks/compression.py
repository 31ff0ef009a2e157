"""What compressing device code for size saves, and what unpacking it costs: compression.py [PROJECT]

The driver unpacks one image of a file when it loads that. Here the system's zstd does, so no GPU is needed.
"""

import ctypes
import re
import shutil
import sys
import tempfile
import timeit
import zlib
from ctypes import c_size_t
from functools import partial
from pathlib import Path

from harness import DOIT, JOBS, ROOT, header, row, timed

from pipeline.system import elf

ZSTD = ctypes.CDLL("libzstd.so.1")
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MODES = {"nvcc's default": {"NVCC_APPEND_FLAGS": "--compress-mode=default"}, "Ours": {}}


def fatbins(project, env):
    timed([*DOIT, "-n", JOBS, "compile"], project, env)
    objects = [path.read_bytes() for folder in ("obj", "src") for path in (project / "build" / folder).rglob("*.o")]
    return [data for one in objects for name, data in elf.sections(one) if name == ".nv_fatbin"]


def seconds_to_unpack(frame):
    packed = ZSTD.ZSTD_findFrameCompressedSize(frame, c_size_t(len(frame)))
    size = ZSTD.ZSTD_getFrameContentSize(frame, c_size_t(packed))
    unpack = partial(ZSTD.ZSTD_decompress, ctypes.create_string_buffer(size), c_size_t(size), frame, c_size_t(packed))
    assert unpack() == size
    return min(timeit.repeat(unpack, number=1, repeat=9))


def main(project):
    header("Compression", "Stored kB", "In a wheel", "Milliseconds to unpack all", "The slowest image")
    for name, env in MODES.items():
        found = fatbins(project, env)
        times = [
            seconds_to_unpack(one[at.start() :]) for one in found for at in re.finditer(re.escape(ZSTD_MAGIC), one)
        ]
        whole = b"".join(found)
        kilobytes = (f"{len(data) / 1e3:,.0f}" for data in (whole, zlib.compress(whole)))
        row(name, *kilobytes, f"{sum(times) * 1e3:.1f}", f"{max(times, default=0) * 1e3:.2f}")


if __name__ == "__main__":
    source = Path(sys.argv[1]) if sys.argv[1:] else ROOT
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns("build", "cache", ".*"), dirs_exist_ok=True)
        main(Path(folder))
