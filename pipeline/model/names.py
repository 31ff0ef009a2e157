"""The rule for names that end up in both C++ and Python."""

import keyword
import re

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


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise PipelineError(f"'{name}' can't be a name: start with a letter, then use letters, digits and _")
    if name in KEYWORDS:
        raise PipelineError(f"'{name}' can't be a name: it is a keyword in C++ or Python")
    if name in _OURS:
        raise PipelineError(f"'{name}' can't be a name: the generated code uses it")
    return name
