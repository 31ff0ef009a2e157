"""The rule for names that end up in both C++ and Python."""

import keyword
import re
from collections.abc import Collection

from pipeline.errors import PipelineError

_CPP_KEYWORDS = """
    alignas alignof and_eq asm auto bitand bitor bool case catch char char8_t char16_t char32_t co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit decltype default delete
    do double dynamic_cast enum explicit export extern false float friend goto inline int long mutable
    namespace new noexcept not_eq nullptr operator or_eq private protected public register
    reinterpret_cast requires restrict short signed sizeof static static_assert static_cast struct switch
    template this thread_local throw true typedef typeid typename union unsigned using virtual void
    volatile wchar_t xor xor_eq
"""
KEYWORDS = {*_CPP_KEYWORDS.split(), *keyword.kwlist}
_OURS = {"stream", "scalar_t", "Kernels", "kp", "cdiv"}
SHIPPED_MODULES = (
    "_arguments",
    "_bridge",
    "_frameworks",
    "_loading",
    "_parameters",
    "_results",
    "_runtime",
    "_streams",
    "_torch",
)
OWN_INIT = "_own"  # what the user's __init__.py is called in the package
# The generated package and its stubs use these. Only a schema's names can start with an underscore.
IN_PACKAGES = {*SHIPPED_MODULES, OWN_INIT, "_element", "_library", "_ops", "_T", "_Tensor"}


def from_schema(spelling: str) -> str:
    """A schema is copied from elsewhere, so a name that we can't use is changed, and not refused."""
    if spelling == "_" or spelling.startswith("__"):
        raise PipelineError(f"'{spelling}' can't be a name: start it with a letter, or with one underscore and more")
    if not spelling.isascii():
        raise PipelineError(f"'{spelling}' can't be a name: use the letters A to Z, digits and _")
    is_taken = spelling in KEYWORDS or spelling in _OURS or spelling in IN_PACKAGES
    return f"{spelling}_" if is_taken else spelling


def free(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise PipelineError(f"'{name}' can't be a name: start with a letter, then use letters, digits and _")
    if name in KEYWORDS:
        raise PipelineError(f"'{name}' can't be a name: it is a keyword in C++ or Python")
    if name in _OURS:
        raise PipelineError(f"'{name}' can't be a name: the generated code uses it")
    return name
