"""Running one of nvcc's stages on a Dask worker."""

import os
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.cluster.transfer import deflate, inflate, until_cancelled
from pipeline.errors import CommandError
from pipeline.nvcc import environment, toolchain
from pipeline.nvcc.plan import Finished, Job
from pipeline.nvcc.toolchain import Toolchain
from pipeline.store.folder import Folder
from pipeline.system import files, process
from pipeline.system.files import own_digest
from pipeline.system.substitution import Substitution

_PROBE_CACHE_BYTES = 1 << 20


class Identity(NamedTuple):
    """What a worker must have in common with us."""

    device_tools: str
    nvcc: str
    release: str

    @staticmethod
    def of(tools: Toolchain) -> "Identity":
        return Identity(tools.device_id, tools.version, own_digest())


def identify() -> str:
    """As text, which Dask passes on as it is."""
    return " ".join(Identity.of(_toolchain()))


def pack(job: Job, toolkit: str) -> bytes:
    """A worker's toolkit may lie elsewhere, and it has its own PATH."""
    paths = _toolkit_at(toolkit)
    cmd = [paths.portable(word) for word in job.cmd]
    env = {name: paths.portable(value) for name, value in job.env.items() if name != "PATH"}
    env |= {name: os.environ[name] for name in environment.DEVICE if name in os.environ}
    return files.pack(replace(job, cmd=cmd, env=env, reads=deflate(job.reads)))


def unpack(packed: bytes) -> Finished:
    finished = files.unpack(packed, Finished)
    return replace(finished, written=inflate(finished.written))


def run(packed: bytes) -> bytes:
    """The worker's side, between `pack` and `unpack`."""
    job = files.unpack(packed, Job)
    with tempfile.TemporaryDirectory(prefix="kp-") as name, until_cancelled():
        return files.pack(_run_in(Path(name).resolve(), job))


def _run_in(folder: Path, job: Job) -> Finished:
    paths = _toolkit_at(_toolchain().root)
    cmd = [paths.local(word) for word in job.cmd]
    env = {name: paths.local(value) for name, value in job.env.items()}
    for path, data in (dict.fromkeys(job.writes, b"") | inflate(job.reads)).items():
        files.write(folder / path, data)
    # The result goes into the client's cache, so only the client's variables may count.
    unset = [f"--unset={name}" for name in environment.DEVICE if name in os.environ and name not in env]
    if unset:
        cmd = ["env", *unset, *cmd]
    try:
        printed = process.run(cmd, cwd=folder, env=env | {"TMPDIR": str(folder)}, timeout=job.timeout)
    except CommandError as error:
        return Finished(error.status, os.fsencode(error.output))
    files.require_space(folder)
    # Line information names the working folder, which has to be the client's.
    working_folder = Substitution({job.folder: str(folder)})
    written = {}
    for path in job.writes:
        data = (folder / path).read_bytes()
        written[path] = working_folder.portable(data) if path.endswith(".ptx") else data
    return Finished(0, os.fsencode(printed), deflate(written))


def _toolkit_at(root: str) -> Substitution:
    return Substitution({"<kp toolkit>": root})


@cache
def _toolchain() -> Toolchain:
    nvcc = toolchain.find_nvcc(os.environ.get("KP_NVCC")).path
    with tempfile.TemporaryDirectory(prefix="kp-") as folder:
        return toolchain.identify(nvcc, None, Folder(Path(folder), _PROBE_CACHE_BYTES))
