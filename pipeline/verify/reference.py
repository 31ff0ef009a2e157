"""Running the user's reference.py."""

import contextlib
import importlib.util
import inspect
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import PipelineError
from pipeline.store.inputs import Inputs
from pipeline.verify import imports
from pipeline.verify.imports import Imports


def as_arrays(value: Any) -> Any:
    """Converts those in tuples, lists and dicts too. If nothing has imported PyTorch, there are none."""
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", None)
    if tensor_type is None:
        return value
    if isinstance(value, tensor_type):
        return _array(value)
    if isinstance(value, dict):
        return {key: as_arrays(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(as_arrays, value))
    if isinstance(value, list):
        return list(map(as_arrays, value))
    return value


def _array(tensor: Any) -> Any:
    tensor = tensor.detach().to_dense()
    try:
        return tensor.numpy(force=True)
    except TypeError:  # NumPy lacks its dtype, such as bfloat16. Single precision holds every value of those.
        wider = tensor.cfloat() if tensor.is_complex() else tensor.float()
        return wider.numpy(force=True)


class Reference:
    """A worker serves many ops, so what a reference changes in the process holds only while its own code runs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._working_folder = os.getcwd()
        self._numpy_errors = np.geterr()
        spec = importlib.util.spec_from_file_location("reference", os.path.abspath(path))
        assert spec
        self._module = importlib.util.module_from_spec(spec)
        self._imports = Imports(self._module, path.parent)
        self._imports.reads.add_file(str(path))
        source = path.read_bytes()
        with self._errors_explained():
            code = compile(source, path, "exec")
        self._imports.reads.add_named(source, path.parent)
        with self._users_code():
            # Not through its loader, so that tracebacks name it as the user does.
            exec(code, vars(self._module))
        if not self.defines("reference"):
            raise PipelineError(f"{path} must define a function called reference")
        if self.defines("compare"):
            try:
                inspect.signature(self._module.compare).bind("got", "want", "arguments")
            except TypeError:
                cure = "If it is a helper of yours, rename it"
                raise PipelineError(f"{path}: compare() must take (got, want, arguments). {cure}") from None

    @property
    def inputs(self) -> Inputs:
        return self._imports.reads.inputs

    @property
    def takes_schema(self) -> bool:
        """Whether `reference` is made by torch_reference.py, and so matches the arguments by their names."""
        return hasattr(self._module.reference, "takes_schema")

    def defines(self, name: str) -> bool:
        return callable(getattr(self._module, name, None))

    def accepted(self, name: str, keywords: dict[str, Any]) -> dict[str, Any]:
        """Those of `keywords` that a function has parameters for."""
        with self._errors_explained():
            parameters = inspect.signature(getattr(self._module, name)).parameters
        takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
        return {key: value for key, value in keywords.items() if takes_all or key in parameters}

    def call(self, name: str, /, *args: object, **keywords: object) -> Any:
        """PyTorch's tensors come back as NumPy's arrays."""
        with self._users_code():
            return as_arrays(getattr(self._module, name)(*args, **keywords))

    def rejection(self, name: str, /, *args: object) -> str | None:
        """What a function's failed assertion says and where it is, or None if the function has no objection."""
        with self._users_code():
            try:
                returned = getattr(self._module, name)(*args)
                # Whoever writes `return np.allclose(...)` means to reject.
                is_false = isinstance(returned, bool | np.bool_) and not returned
                return "it returned False" if is_false else None
            except (AssertionError, IndexError) as error:  # a wrong result may be no index at all
                said = str(error).strip()
                frames = traceback.extract_tb(error.__traceback__)
        return "\n".join([said, self._last_own_line(frames)]).strip() or "an assertion failed"

    def _last_own_line(self, frames: traceback.StackSummary) -> str:
        """The assertion itself may be a library's."""
        for frame in reversed(frames):
            if self._imports.reads.has_read(frame.filename):
                return f"{os.path.relpath(frame.filename)}:{frame.lineno}: {frame.line}"
        return ""

    @contextmanager
    def _users_code(self) -> Iterator[None]:
        with self._errors_explained(), self._own_state(), self._imports.active():
            yield

    @contextmanager
    def _errors_explained(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            ours = (__file__, contextlib.__file__, imports.__file__)
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename not in ours]
            lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
            raise PipelineError(f"{self.path} failed:\n{''.join(lines).rstrip()}") from None

    @contextmanager
    def _own_state(self) -> Iterator[None]:
        """Our paths are relative, and our conversions overflow on purpose."""
        with contextlib.chdir(self._working_folder), np.errstate(**self._numpy_errors), warnings.catch_warnings():
            yield
            self._working_folder = os.getcwd()
            self._numpy_errors = np.geterr()
