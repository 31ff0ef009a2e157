"""Holding each variant's kernel against its schema, with nvcc's front end alone."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import partial

from pipeline.codegen import cpp
from pipeline.compile.candidates import Candidates, project_files
from pipeline.errors import CompileError, PipelineError
from pipeline.model.op import Candidate, Op
from pipeline.nvcc import lexer
from pipeline.nvcc.compiler import Built
from pipeline.nvcc.lexer import Directive
from pipeline.store.inputs import Inputs, existing, merged
from pipeline.system import files
from pipeline.unity.batch import Batch
from pipeline.unity.splitter import Splitter
from pipeline.unity.unity_build import UnityBuild

_TESTS_OF_VALUES = ("if", "elif")
_TESTS_OF_NAMES = ("ifdef", "ifndef", "elifdef", "elifndef")

_WORD = re.compile(r"\b[A-Za-z_]\w*")
_DEFINITION = re.compile(r"\s*(?P<name>\w+)(?P<parameters>\([^)]*\))?(?P<body>.*)", re.S)
_DEFINED = re.compile(r"defined[\s(]+\w+")

# For each macro, the words that any of its definitions expands to.
_Macros = dict[str, set[str]]

_ERROR_LINE = re.compile(r"^.*\berror\b(?! detected)(?: #[\w-]+)?:.*$", re.M)


def reject_constants(texts: Mapping[str, str], constants: Collection[str]) -> None:
    """`texts` are a kernel file and its headers, by path. Reading them covers branches that no pass takes."""
    codes = {path: lexer.blank_comments(text) for path, text in texts.items()}
    by_path = {path: lexer.find_directives(code) for path, code in codes.items()}
    macros = _macros(directive for found in by_path.values() for directive in found)
    for path, found in by_path.items():
        for directive in found:
            named = _words_tested(directive, macros).intersection(constants)
            if named:
                line = lexer.line_at(codes[path], directive.position)
                raise PipelineError(
                    f"{path}:{line}: '{min(named)}' is not a macro, so in #{directive.name} it would silently be 0; "
                    "use `if constexpr`, or {% if %} in a .cu.j2 template"
                )


def _macros(found: Iterable[Directive]) -> _Macros:
    macros: _Macros = {}
    for directive in found:
        if directive.name != "define":
            continue
        definition = _DEFINITION.match(_without_strings(directive.rest))
        if definition:
            parameters = _words(definition["parameters"] or "")
            expansion = macros.setdefault(definition["name"], set())
            expansion.update(_words(definition["body"]) - parameters)
    return macros


def _words_tested(directive: Directive, macros: _Macros) -> set[str]:
    """The words that a condition depends on, directly or through macros."""
    if directive.name not in _TESTS_OF_VALUES + _TESTS_OF_NAMES:
        return set()
    condition = _without_strings(directive.rest)
    words = _words(condition)
    # Asking whether a macro is defined does not expand it.
    if directive.name in _TESTS_OF_NAMES:
        return words
    to_expand = _words(_DEFINED.sub("", condition))
    while to_expand:
        new = macros.get(to_expand.pop(), set()) - words
        words |= new
        to_expand |= new
    return words


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text))


def _without_strings(text: str) -> str:
    return re.sub(lexer.STRING, "", text)


def check(candidates: Candidates) -> Inputs:
    """Raises, or gives what it has read."""
    unity = UnityBuild(candidates)
    splitter = Splitter(unity, "check", partial(_check_batch, candidates, unity))
    return merged(built.inputs for built in splitter.run(unity.plan(candidates.defaults)).values())


def _check_batch(candidates: Candidates, unity: UnityBuild, batch: Batch) -> Built:
    op = candidates.op
    first = batch.members[0]
    constants = [*map(cpp.type_name, op.axes), *op.tuning.params]
    texts = dict.fromkeys(map(candidates.source_text, batch.members))
    # First the source by itself: a branch that was wrongly skipped may be why it doesn't compile.
    for text in texts:
        reject_constants({str(op.source): text}, constants)
    try:
        built = unity.front_end(batch)
    except CompileError as error:
        if batch.is_shared:
            raise  # which only leads to its members being tried alone
        raise _explained(op, first, error) from None
    if not batch.is_shared and str(candidates.folder(first) / "op.h") not in existing(built.inputs):
        raise PipelineError(f'{op.source} must include the generated "op.h", and define:\n  {cpp.signature(op)}')
    paths = project_files(candidates.origins(built.inputs)) - {str(op.source)}
    headers = {path: files.read_source(path) for path in sorted(paths)}
    for text in texts:
        reject_constants({str(op.source): text} | headers, constants)
    return built


def _explained(op: Op, candidate: Candidate, error: CompileError) -> PipelineError:
    place = str(op.source)
    if candidate.variant or candidate.params:
        place += f" (for {candidate})"
    lines = _ERROR_LINE.findall(error.output)
    if len(lines) == 1 and re.search(rf"Kernels::{op.name}\b.* was referenced but not defined", lines[0]):
        return PipelineError(f"{place} has no kernel for the op '{op.name}'. Define:\n  {cpp.signature(op)}")
    message = f"{place}: {error}"
    if any("Kernels" in line or 'followed by "::"' in line for line in lines):
        message += f"\nThe op '{op.name}' expects, after #include \"op.h\":\n  {cpp.signature(op)}"
    error.args = (message,)
    return error
