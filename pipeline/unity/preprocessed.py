"""Cutting a preprocessed batch back into its preamble and its bodies, at the marks that unity.cu.j2 leaves."""

import os
import re
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from msgspec import Struct

from pipeline.nvcc import lexer
from pipeline.nvcc.lexer import LINE_MARKER, SYSTEM
from pipeline.unity import features
from pipeline.unity.declarations import Declaration, declared
from pipeline.unity.scope import Scope
from pipeline.unity.source import NAMESPACE, Inseparable

_MARKER = re.compile(rf"\n{LINE_MARKER}")
_TOOLKIT_HEADER = "/cuda_runtime.h"  # nvcc includes it before anything else

# In place of the batch's own file name, which is all that tells the preambles of an op's batches apart.
UNIT_NAME = "kp_this_unit.cu"

_OPENING = re.compile(rf"\nnamespace {NAMESPACE}(?P<id>\w+) \{{")
_MARK = r'\nstatic_assert\((?P<{counter}>\d+) >= 0, "kp_body"\);'
_MEMBER = re.compile(
    rf"(?P<generated>.*?){_MARK.format(counter='before')}(?P<text>.*){_MARK.format(counter='after')}", re.S
)

_DIRECTIVE = re.compile(r"\n#.*")

_PREAMBLES_KEPT = 8  # an op's batches share one for each architecture


class Origins(NamedTuple):
    """Two texts without line markers, in their original order."""

    own: str
    library: str


def _separate_origins(text: str) -> Origins:
    """What can't be shown to be the library's counts as the user's own."""
    unmarked, *parts = _MARKER.split(text)
    paths = parts[0::3]
    flags = parts[1::3]
    pieces = parts[2::3]
    own_paths = _own_paths(paths, flags)
    own = [piece for path, piece in zip(paths, pieces, strict=True) if path in own_paths]
    library = [piece for path, piece in zip(paths, pieces, strict=True) if path not in own_paths]
    return Origins(unmarked + "".join(own), "".join(library))


def _own_paths(paths: list[str], flags: list[str]) -> set[str]:
    # A system header's macro brings the flag into the user's file, so one marker without it is enough.
    not_system = {path for path, flag in zip(paths, flags, strict=True) if SYSTEM not in flag}
    in_project = {path for path in set(paths) if not os.path.isabs(path)}
    found = not_system | in_project
    header = next((path for path in paths if path.endswith(_TOOLKIT_HEADER)), None)
    if not header:
        return found
    # The toolkit's folder goes by several names.
    real_folder = cache(lambda folder: os.path.realpath(folder) + os.sep)
    toolkit = real_folder(os.path.dirname(header))
    return {path for path in found if not real_folder(os.path.dirname(path)).startswith(toolkit)}


class Body(Struct, frozen=True):
    candidate_id: str
    generated: str  # the code of its op.h
    text: str  # with its directives
    code: str  # without them
    uses_counter: bool


class Preamble:
    """Its *own* part is the user's, and the *library* is the headers of the toolkit and the system."""

    def __init__(self, text: str) -> None:
        self._text = text
        separated = _separate_origins(text)
        self.own_text = separated.own
        self.own_code = _code(separated.own)
        self._library_text = separated.library
        # Every body asks the same questions, and each answer takes a pass over megabytes.
        self.scope = cache(lambda used: Scope(self.code, used))
        self.may_call = cache(lambda name: features.may_call(self.code, name))
        self.library_may_call = cache(lambda name: features.may_call(self.library_code, name))
        self.may_declare_class = cache(lambda name: features.may_declare_class(self.own_code, name))

    @cached_property
    def code(self) -> str:
        return _code(self._text)

    @cached_property
    def own_declarations(self) -> list[Declaration]:
        return declared(self.own_code)

    @cached_property
    def library_code(self) -> str:
        return _code(self._library_text)

    @cached_property
    def library_scope(self) -> Scope:
        return Scope(self.library_code)

    @cached_property
    def declared_from_inside(self) -> set[str]:
        return features.declared_from_inside(self.own_code)

    @cached_property
    def words_in_assembly(self) -> set[str]:
        return features.words_in_assembly(self.own_text)


class Preprocessed(Struct, frozen=True):
    preamble: Preamble
    bodies: tuple[Body, ...]


def cut(text: str) -> Preprocessed:
    if first := re.match(LINE_MARKER, text):
        text = text.replace(os.path.basename(first["path"]), UNIT_NAME)
    preamble, *ids_and_members = _OPENING.split(text)
    if not ids_and_members:
        raise _marks_lost()
    bodies = map(_body, ids_and_members[0::2], ids_and_members[1::2])
    return Preprocessed(_preamble(preamble), tuple(bodies))


_preamble = lru_cache(_PREAMBLES_KEPT)(Preamble)


def _body(candidate_id: str, member: str) -> Body:
    match = _MEMBER.match(member)
    if not match:
        raise _marks_lost()
    return Body(
        candidate_id=candidate_id,
        generated=_code(match["generated"]),
        text=match["text"],
        code=_code(match["text"]),
        # The first mark takes one value itself.
        uses_counter=int(match["after"]) != int(match["before"]) + 1,
    )


def _code(text: str) -> str:
    # Raw strings go first, since a line of one may look like a directive.
    return _DIRECTIVE.sub("", lexer.empty_raw_strings("\n" + text))


def _marks_lost() -> Inseparable:
    return Inseparable("its macros change the lines that mark its place in a unity build")
