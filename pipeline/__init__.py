"""A build pipeline for CUDA kernel libraries. Only the names in `__all__` are public."""

TYPE_CHECKING = False  # `typing` is too slow to import for kp-nvcc, and checkers go by the name
if TYPE_CHECKING:
    from pipeline.engine.action import shell
    from pipeline.engine.graph import disable
    from pipeline.errors import CompileError, PipelineError
    from pipeline.tune.search import search
    from pipeline.verify.torch_reference import from_autograd, from_torch

__all__ = ["CompileError", "PipelineError", "disable", "from_autograd", "from_torch", "search", "shell"]

# Imported on first use, so that a worker never pays for doit.
_HOMES = {
    "CompileError": "errors",
    "PipelineError": "errors",
    "disable": "engine.graph",
    "from_autograd": "verify.torch_reference",
    "from_torch": "verify.torch_reference",
    "search": "tune.search",
    "shell": "engine.action",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in _HOMES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(f"pipeline.{_HOMES[name]}"), name)
