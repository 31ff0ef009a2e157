"""One run of `pytest --emulate`: bringing the package up to date, and saying what no test launched."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

from pipeline.commands import tested
from pipeline.commands.tested import Manifest
from pipeline.errors import PipelineError
from pipeline.model import library
from pipeline.system import files
from pipeline.testing.watcher import Watcher

_BUILT = "KP_TESTED_PACKAGE"  # tells xdist's workers which folder is up to date already
_LAUNCHED = "kp_launched"  # in what a worker sends back
_MOST_NAMED = 20


def start(config: pytest.Config, gpu: str, most_steps: int) -> "Session":
    root = _project(config)
    try:
        folder = root / tested.folder_for(gpu)
    except PipelineError as error:
        raise pytest.UsageError(f"--emulate: {error}") from None
    if os.environ.get(_BUILT) != str(folder):
        _build(config, root, gpu)
        os.environ[_BUILT] = str(folder)
        config.add_cleanup(lambda: os.environ.__delitem__(_BUILT))
    manifest = files.unpack(tested.manifest_in(folder).read_bytes(), Manifest)
    watcher = Watcher(manifest, root, most_steps)
    if "PYTEST_XDIST_WORKER" in os.environ:  # as in our own workers, since PyTorch now computes on the CPU
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    if importlib.util.find_spec("torch"):
        from pipeline.testing import torch_cuda, torch_tensors

        torch_tensors.disguise(manifest.name)
        torch_cuda.imitate(manifest.gpu, manifest.cuda_version)
        watcher.is_on_host = torch_tensors.is_on_host
    watcher.import_package(folder / manifest.name)
    return Session(manifest, watcher)


def _project(config: pytest.Config) -> Path:
    starts = [config.invocation_params.dir, config.rootpath]
    for folder in (folder for start in starts for folder in (start, *start.parents)):
        if (folder / library.FILE).is_file():
            return folder
    raise pytest.UsageError(f"--emulate: there is no {library.FILE} in {starts[0]}, or in a folder above it")


def _build(config: pytest.Config, root: Path, gpu: str) -> None:
    """What doit prints is shown as it comes, since a first build may take long."""
    capture: Any = config.pluginmanager.get_plugin("capturemanager")
    if capture:
        capture.suspend_global_capture()
    status = subprocess.call([sys.executable, "-m", "doit", "_tested", *gpu.split()], cwd=root)
    if capture:
        capture.resume_global_capture()
    if status:
        raise pytest.UsageError("--emulate: the package could not be built")


class Session:
    def __init__(self, manifest: Manifest, watcher: Watcher) -> None:
        self._manifest = manifest
        self._watcher = watcher
        self._launched_elsewhere: set[str] = set()

    def pytest_report_header(self) -> str:
        return f"emulate: {self._manifest.name} runs on the CPU, as {self._manifest.gpu}"

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        getattr(session.config, "workeroutput", {})[_LAUNCHED] = sorted(self._watcher.launched())

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._launched_elsewhere.update(getattr(node, "workeroutput", {}).get(_LAUNCHED, ()))

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if config.option.collectonly:
            return
        kernels = self._manifest.kernels
        left = kernels.keys() - self._watcher.launched() - self._launched_elsewhere
        terminalreporter.section(f"emulated on the CPU, as {self._manifest.gpu}")
        if not left:
            terminalreporter.line("The tests launched every kernel that ships.")
            return
        terminalreporter.line(f"No test launched {len(left)} of the {len(kernels)} kernels that ship:")
        names = sorted(kernels[symbol] for symbol in left)
        shown = names if config.option.verbose > 0 else names[:_MOST_NAMED]
        for name in shown:
            terminalreporter.line(f"  {name}")
        if len(names) > len(shown):
            terminalreporter.line(f"  and {len(names) - len(shown)} more, which -v names")
