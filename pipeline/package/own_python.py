"""The user's own modules, which library.toml's `python` ships inside the package."""

import os
from collections.abc import Collection
from pathlib import Path
from traceback import format_exception_only

from pipeline.errors import PipelineError
from pipeline.model import names
from pipeline.model.library import Library, require_utf8
from pipeline.system import files

# The package's own __init__.py exports what these do.
_RENAMED = {"__init__.py": f"{names.OWN_INIT}.py", "__init__.pyi": f"{names.OWN_INIT}.pyi"}
_SAME_AS_OURS = {"py.typed"}


def sources(library: Library) -> dict[str, str]:
    """From a path in the package to the file that goes there."""
    if not library.python:
        return {}
    found = {}
    for path in files.below(library.python):
        inside = os.path.relpath(path, library.python)
        if any(map(files.is_hidden, Path(inside).parts)) or inside in _SAME_AS_OURS:
            continue
        require_utf8(path)
        _require_free_module(inside, path, library)
        found[_RENAMED.get(inside, inside)] = path
    return found


def read(path: str) -> bytes:
    """A module is compiled and not run, since what it imports may be missing here."""
    data = Path(path).read_bytes()
    if path.endswith((".py", ".pyi")):
        try:
            compile(data, path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            raise PipelineError(f"{path} is not valid Python:\n{''.join(format_exception_only(error))}") from None
    return data


def has_init(sources: Collection[str]) -> bool:
    return _RENAMED["__init__.py"] in sources


def _require_free_module(inside: str, path: str, library: Library) -> None:
    """Importing a module sets its name in the package, over whatever had that name."""
    first, *rest = Path(inside).parts
    module, _, suffix = first.partition(".")
    if not rest and not suffix.endswith(("py", "pyi", "so")):
        return
    if module in names.IN_PACKAGES or module == "register_torch_ops":
        raise PipelineError(f"{path}: the generated package uses the name '{module}'; rename it")
    if module in [op.name for op in library.ops] + [op.name for op in library.disabled_ops]:
        raise PipelineError(f"{path}: the module would hide the op '{module}'; rename it")
