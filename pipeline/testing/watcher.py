"""Watching each call of an op, so that what the emulator finds ends the test that made it."""

import contextlib
import ctypes
import importlib.util
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import pytest

from pipeline.commands.tested import Manifest
from pipeline.device.harness import EmulatorHarness
from pipeline.errors import CannotEmulate
from pipeline.model.findings import Finding, Found, Severity
from pipeline.verify import diagnosis

_OVER_THE_LIMIT = "so many instructions"  # as the emulator words it


class Watcher:
    def __init__(self, manifest: Manifest, root: Path, most_steps: int) -> None:
        self.is_on_host: Callable[[object], bool] = lambda _: False
        self._manifest = manifest
        self._root = root
        self._most_steps = most_steps
        self._lock = threading.Lock()

    def import_package(self, folder: Path) -> None:
        """Under its own name, in place of any that is installed. Its ops are watched before its own Python runs."""
        name = self._manifest.name
        if name in sys.modules:
            raise pytest.UsageError(f"--emulate: {name} has been imported already, from {sys.modules[name].__file__}")
        self._device = EmulatorHarness(ctypes.CDLL(str(folder / f"lib{name}.so")))
        spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        runtime = importlib.import_module(f"{name}._runtime")
        function, refuse = runtime.Op.function, runtime.Unavailable.call

        def skip_or_refuse(op: Any, /, *_arguments: Any, **_keywords: Any) -> None:
            if why := self._manifest.not_emulated.get(op.name):
                pytest.skip(f"{op.name} can't run on the emulator: {why}")
            refuse(op)

        runtime.Op.function = lambda op, *how: self._watched(op, function(op, *how))
        runtime.Unavailable.call = runtime.Unavailable.call_or_trace = skip_or_refuse
        spec.loader.exec_module(sys.modules[name])

    def launched(self) -> set[str]:
        return self._device.ever_launched()

    def _watched(self, op: Any, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*values: Any) -> Any:
            __tracebackhide__ = True
            self._require_gpu(op, values)
            with self._lock:
                self._device.configure(op.name, self._manifest.gpu, self._manifest.rules[op.name].checks_races)
                self._device.limit(self._most_steps)
                try:
                    returned = function(*values)
                except Exception:
                    if not self._device.fault():
                        raise
                    returned = None
                self._judge(op.name)
            return returned

        return call

    def _require_gpu(self, op: Any, values: Sequence[Any]) -> None:
        """As the real package does."""
        for parameter, value in zip(op.arguments, values, strict=False):
            if any(map(self.is_on_host, value if isinstance(value, list | tuple) else [value])):
                raise ValueError(f"{op.name}: {parameter.name} must be on a CUDA device")

    def _judge(self, op: str) -> None:
        """pytest's own outcomes are no `Exception`, so a test that expects an error can't swallow one."""
        __tracebackhide__ = True
        rules = self._manifest.rules[op]
        if self._device.fault():
            with contextlib.chdir(self._root):  # the paths in a message start there
                self._end(op, self._device.fault())
        for finding in map(self._concluded, self._device.hazards()):
            if finding.kind in rules.errors:
                pytest.fail(f"{op}: {finding}")
            if finding.kind in rules.warnings:
                warnings.warn(f"{op}: {finding}", stacklevel=1)

    def _end(self, op: str, fault: Exception | None) -> NoReturn:
        __tracebackhide__ = True
        if isinstance(fault, CannotEmulate) and fault.what == _OVER_THE_LIMIT:
            pytest.skip(f"a call of {op} is too large to emulate: it is over --emulate-limit={self._most_steps}")
        if isinstance(fault, CannotEmulate):
            pytest.skip(f"{op}: the emulator can't run {fault.what}")
        pytest.fail(f"{op}: {fault}")

    def _concluded(self, finding: Finding) -> Finding:
        if finding.kind.severity != Severity.SUSPICION:
            return finding
        with contextlib.chdir(self._root):
            return (
                Finding(Found.DIVERGENT_BARRIER, finding.message)
                if diagnosis.has_gone_around(finding.message)
                else finding
            )
