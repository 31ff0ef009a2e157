"""The ways in which a unity build could change a candidate without any error from the compiler."""

import os
import re
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from pipeline.nvcc import lexer, plan
from pipeline.system import elf, files
from pipeline.unity import features, preprocessed
from pipeline.unity.declarations import OPERATOR, UNNAMED, Declaration, Kind, declared
from pipeline.unity.preprocessed import UNIT_NAME, Body, Preamble
from pipeline.unity.scope import used_namespaces
from pipeline.unity.source import HARMLESS_PRAGMAS, NAMESPACE, Inseparable, named_in
from pipeline.unity.tokens import NotUnderstood

# Macros of the toolkit bring these along, and they change nothing but warnings.
_DIAGNOSTIC_PRAGMAS = ("nv_diag", "GCC diagnostic", "diag")
_PRAGMA = re.compile(r"\n#pragma (?P<text>.*)")
_MARKER = re.compile(rf"\n{lexer.LINE_MARKER}")

_DIGRAPH = re.compile(r"<%|%>|<:(?!:)|:>")
_FRIEND = re.compile(r"\bfriend\b")
_LINKAGE = re.compile(r'\bextern\s*"')
_EXTERN = re.compile(r"\bextern\b")
_END_OF_STATEMENT = re.compile(r"[;{}]")

_NAMES_ITS_SCOPE = re.compile(r"\b(?:__PRETTY_FUNCTION__|__builtin_FUNCTION|typeid|\w*source_location)\b")
# What stands before such a name in its statement, if it is only printed or never looked at.
_ONLY_SHOWN = re.compile(
    r"""\s* (?:else\s+)? (?:::)? (?:std\s*::\s*)? (?: f?printf\s*\( | (?:cout|cerr)\s*<< ) .*
    | .* __assert_fail\s*\( [\s\d",]* (?:__extension__\s+)?
    | .* \(\s* (?:0|false) \s*&&\s*""",
    re.VERBOSE | re.DOTALL,
)
_KERNEL = "__attribute__((global))"
_SETS_UP_A_KERNEL = "cudaFuncSet"
_STATIC_VARIABLE = re.compile(r"\b(?:static|thread_local)\b(?![^;{(=]*\bconstexpr\b|[^;{=]*\)\s*\{)")
_STATELESS = re.compile(r"^[^=({]*\b(?:using|typedef|namespace|constexpr|enum)\b|\}$")  # or a function, by its end
_MANGLED = "_Z"

# Those that say nothing about a symbol's name or about when code runs.
_HARMLESS_ATTRIBUTES = frozenset(
    """host device global shared constant managed launch_bounds maxnreg cluster_dims block_size grid_constant
    aligned packed vector_size may_alias always_inline noinline nv_inline_hint nv_pure pure const hot cold nothrow
    noreturn nodiscard warn_unused_result maybe_unused unused used deprecated visibility gnu""".split()
)
_LOOKUP_KERNEL = "global"
_CALLABLE = (Kind.FUNCTION, Kind.IMPORTED)
# A range-based for and a structured binding call these without naming them.
_CALLED_IMPLICITLY = ("begin", "end", "get")
_MAY_BE_GENERIC = re.compile(r"\b(?:template|auto)\b")

# nm's letters.
_UNDEFINED = "Uwv"
_VARIABLES = "bBdDvVu"

# Data of nvcc's stubs, the C++ library and the toolkit's headers, which is constant or safe to share.
_SHAREABLE = re.compile(
    r"""
    [$.] | DW\.ref | fatbinData                 # labels, and data of the unwinder and of nvcc
    | _ZT[ISVT]                                 # type information and virtual tables
    | __(?!Z) | _ZL\d+__                        # reserved names
    | _Z(?:GV)?Z+L?\d+__                        # static locals of functions with reserved names, and their guards
    | _Z(?:GV)?Z?N?K?                           # anything in these namespaces:
      (?:St|3cub|4cuda|6thrust|2kp|9__gnu_cxx)
    """,
    re.VERBOSE,
)
# nvcc puts what has internal linkage in a namespace with such a name. A mangled name starts with its length.
_INTERNAL_NAMESPACE = re.compile(r"(?P<length>\d+)_INTERNAL_")

_SEARCH_FOR_A_FILE = re.compile(
    rf"""
    (?: ^[ \t]*\#[ \t]*(?:include\w*|import) | __has_include\w*\s*\( ) \s*
    (?: {lexer.HEADER_NAME} | (?P<macro>\w+) )
    """,
    re.VERBOSE | re.MULTILINE,
)
# As a directive it has run before any body, but in a macro it runs wherever that is used, and leaves no trace.
_MACRO_STACK_OPERATOR = re.compile(r"^(?![ \t]*#[ \t]*pragma\b).*\b(?:push|pop)_macro\b", re.M)

_PTX_DECLARATION = re.compile(r"^\.(?:\w+ +\.)*(?:func|const|global|shared)\b.*", re.M)
_PTX_EMPTY_OBJECT = re.compile(r"\.global \.align 1 \.b8 \S+\[1\];")
_PTX_PARAMETERS_OR_VALUE = re.compile(r"\(.*?\)|=.*")
_PTX_NAME = re.compile(r"(?<![.\w])[A-Za-z_$][\w$]*")

# It keeps two batches from scanning the same preamble at once.
_lock = threading.Lock()


def _construct_in_body(preamble: Preamble, body: Body) -> Iterator[str]:
    """Reasons to compile the body alone."""
    code = features.without_literals(body.code)
    yield from _directives(body)
    yield from _self_descriptions(body.text, code)
    yield from _declarations_of_outsiders(code)
    yield from _symbols_in_assembly(preamble, body)
    if digraph := _DIGRAPH.search(code):
        yield f'it has the digraph {digraph[0]} below "op.h"'
    # A preamble that sets them for each launch, as CUTLASS does, leaves nothing for another candidate to undo.
    sets_once = _SETS_UP_A_KERNEL in preamble.own_code and _may_keep_state(code)
    if _KERNEL in preamble.own_code and (sets_once or _SETS_UP_A_KERNEL in code):
        yield "it may set attributes of a kernel of its preamble, which candidates would share"


def _may_keep_state(code: str) -> bool:
    outside = [one.code for one in declared(code) if one.kind in (Kind.OTHER, Kind.FUNCTION, Kind.MEMBER)]
    return bool(_STATIC_VARIABLE.search(code)) or not all(map(_STATELESS.search, outside))


def _directives(body: Body) -> Iterator[str]:
    if body.uses_counter:
        yield "it uses __COUNTER__"
    if any(lexer.ENTERS in marker["flags"] for marker in _MARKER.finditer(body.text)):
        yield 'it has a #include below "op.h"'
    for pragma in _PRAGMA.findall(body.text):
        if not pragma.startswith((*HARMLESS_PRAGMAS, *_DIAGNOSTIC_PRAGMAS)):
            yield f'it has a #pragma {pragma} below "op.h"'


def _self_descriptions(text: str, code: str) -> Iterator[str]:
    """`code` is `text` without its directives and literals."""
    if any(UNIT_NAME in line and not line.startswith("#") for line in text.split("\n")):
        yield "it uses __BASE_FILE__"
    for name in _NAMES_ITS_SCOPE.finditer(code):
        start = max(code.rfind(end, 0, name.start()) for end in ";{}") + 1
        if not _ONLY_SHOWN.fullmatch(code, start, name.start()):
            yield f"it uses {name[0]}, which would name the candidate's namespace"


def _declarations_of_outsiders(code: str) -> Iterator[str]:
    """Even inside a function or a class, these declare a member of the namespace around it."""
    if _FRIEND.search(code):
        yield 'it declares a friend below "op.h"'
    if _LINKAGE.search(code):
        yield 'it declares something extern "C" below "op.h"'
    for statement in _END_OF_STATEMENT.split(code):
        if "extern" in statement and _EXTERN.search(statement) and features.SHARED not in statement:
            yield 'it declares something extern below "op.h"'


def _symbols_in_assembly(preamble: Preamble, body: Body) -> Iterator[str]:
    """A namespace changes the symbols of what lies in it."""
    named = preamble.words_in_assembly | features.words_in_assembly(body.text)
    if not named:
        return
    variables = {declaration.name for declaration in declared(body.code) if declaration.kind is Kind.OTHER}
    for name in sorted(named):
        if name in variables or name.startswith(_MANGLED):
            yield f"its inline assembly names '{name}'"


# Two lookups can differ. The ordinary one stops at the first namespace that has the name, so a body's name hides a
# global one that it would otherwise overload, complete or reopen. The other looks in the namespaces of a call's
# arguments. For that, the body's functions no longer lie with the global types, nor its types with the global
# functions.


def _lookup_differences(preamble: Preamble, body: Body) -> Iterator[str]:
    """Reasons to compile the body alone. Raises `NotUnderstood` where it can't tell."""
    # The body is parsed by itself, so that it can't close a brace that it has not opened.
    declarations = declared(body.generated) + declared(body.code)
    used = used_namespaces(body.code)
    yield from _unusual_declarations(declarations)
    yield from _hidden_names(preamble, declarations, used)
    yield from _functions_lost_to_global_types(preamble, body, declarations)
    if features.may_define_type(body.code):
        yield from _functions_lost_to_own_types(preamble, body, declarations)
    if features.has_using_directive(body.code) and (name := features.name_in_global_scope(body.code)):
        yield f"its '::{name}' would not see what its using-directive opens"


def _unusual_declarations(declarations: Sequence[Declaration]) -> Iterator[str]:
    owners = {one.name for one in declarations if one.kind in (Kind.TYPE, Kind.NAMESPACE)}
    for declaration in declarations:
        name = declaration.name
        if name == OPERATOR:
            yield 'it declares an operator below "op.h"'
        if name.startswith("__"):
            yield f"the compiler may give its '{name}' a meaning of its own"
        if declaration.kind is Kind.MEMBER and name not in owners:
            yield f"it adds to '{name}', which is not its own"
        if unknown := declaration.attributes - _HARMLESS_ATTRIBUTES:
            yield f"its '{name}' has the attribute '{min(unknown)}'"


def _hidden_names(preamble: Preamble, declarations: Sequence[Declaration], used: frozenset[str]) -> Iterator[str]:
    scope = preamble.scope(used)
    for declaration in declarations:
        name = declaration.name
        # The names of a namespace of its own hide the same ones either way, unless that namespace is opened.
        innermost = [namespace for namespace in declaration.namespaces if namespace != UNNAMED][-1:]
        if not used.issuperset(innermost):
            continue
        if scope.has(name):
            yield f"its '{name}' would hide the global '{name}'"
        is_declared_type = declaration.kind is Kind.TYPE and preamble.may_declare_class(name)
        if is_declared_type or name in preamble.declared_from_inside:
            yield f"its preamble may declare its '{name}' from inside a function or a class"


def _functions_lost_to_global_types(
    preamble: Preamble, body: Body, declarations: Sequence[Declaration]
) -> Iterator[str]:
    """Parameters don't matter here: an alias, a template or a conversion may let any of them take a global type."""
    imported = _imported_locally(body.code, declarations)
    for function in _global_functions(declarations):
        name = function.name
        # The toolkit launches only kernels that it declares or is handed, though it often calls those `kernel`.
        is_kernel = _LOOKUP_KERNEL in function.attributes
        is_called = features.may_call(preamble.own_code, name) if is_kernel else preamble.may_call(name)
        if is_called and function.kind is Kind.IMPORTED:
            is_called = _may_import_function(preamble, name, declarations)
        if is_called or name in _CALLED_IMPLICITLY:
            yield f"its preamble may call its '{name}'"
        if name in imported or _may_be_out_of_sight(name, declarations):
            yield f"it may find its '{name}' through the type of an argument"


def _may_import_function(preamble: Preamble, name: str, declarations: Sequence[Declaration]) -> bool:
    """Constructing a type looks like a call too, but no argument leads to it."""
    imports = [one for one in declarations if one.kind is Kind.IMPORTED]
    opened = preamble.scope(frozenset(word for one in imports for word in re.findall(lexer.NAME, one.code)))
    is_own = any(one.name == name and one.kind is not Kind.IMPORTED for one in declarations)
    return is_own or not opened.has(name) or opened.may_have_function(name)


def _functions_lost_to_own_types(preamble: Preamble, body: Body, own: Sequence[Declaration]) -> Iterator[str]:
    reason = "a type that it defines may be how a call finds the global '{}'"
    declarations = [*preamble.own_declarations, *own]
    imported = _imported_locally(preamble.own_code + body.code, declarations)
    for name in dict.fromkeys(function.name for function in _global_functions(preamble.own_declarations)):
        is_called_unseen = name in (OPERATOR, *_CALLED_IMPLICITLY) or preamble.library_may_call(name)
        if is_called_unseen or name in imported or _may_be_out_of_sight(name, declarations):
            yield reason.format(name)
    nested = {one.name for one in declarations if one.namespaces and one.kind in _CALLABLE}
    for name in sorted(nested | imported):
        if preamble.library_scope.has(name):
            yield reason.format(name)


def _imported_locally(code: str, declarations: Sequence[Declaration]) -> set[str]:
    """The names of the using-declarations inside functions and classes, which hide those outside."""
    everywhere = Counter(features.imported(code))
    outside = Counter(one.name for one in declarations if one.kind is Kind.IMPORTED)
    return set(everywhere - outside)


def _global_functions(declarations: Sequence[Declaration]) -> list[Declaration]:
    return [one for one in declarations if one.kind in _CALLABLE and not one.namespaces]


def _may_be_out_of_sight(name: str, declarations: Sequence[Declaration]) -> bool:
    """Whether the ordinary lookup of a call may miss a global function, which then only its arguments can find."""
    places = [index for index, one in enumerate(declarations) if one.name == name]
    if any(declarations[index].namespaces for index in places):
        return True
    # A template finds what is declared after it, and a function is not yet declared in its own signature.
    last = places[-1]
    earlier = [one.code for one in declarations[:last]] + [declarations[last].signature]
    return any(features.may_call(code, name) for code in earlier if name in code and _MAY_BE_GENERIC.search(code))


def inspect_stage(kind: str, output: bytes) -> None:
    """Is shown what each stage of a unity build has made."""
    if kind == plan.PREPROCESS:
        with _lock:
            _check_preprocessed(os.fsdecode(output))
    elif kind == plan.CICC:
        _check_ptx(os.fsdecode(output))


def check_symbols(listing: Collection[tuple[str, str]]) -> None:
    """`listing` has the name and nm's letter for each symbol of the batch's object."""
    for name, letter in listing:
        if letter in _UNDEFINED and NAMESPACE in name:
            raise _defined_elsewhere(name)
        if letter in _VARIABLES and NAMESPACE not in name and not _is_shareable(name):
            raise _shared_variable(name)


def check_thread_variables(built: bytes) -> None:
    """nm lists one of an inline function like a function."""
    for name in elf.thread_variables(built):
        if NAMESPACE not in name and not _is_shareable(name):
            raise Inseparable(
                f"its preamble has a variable for each thread, {name}, of which each candidate needs its own"
            )


def check_headers(read: Collection[str], added_folder: Path | None) -> None:
    """`read` are the project's files. A batch has `added_folder` on the search path of all of them."""
    for path in read:
        code = lexer.plainly_spelled(files.read_source(path))
        if "_macro" in code and _MACRO_STACK_OPERATOR.search(code):
            raise Inseparable(f"{path} has a macro that saves or restores other macros")
        if "__TIMESTAMP__" in code:
            raise Inseparable(f"{path} uses __TIMESTAMP__")
        for search in _SEARCH_FOR_A_FILE.finditer(code):
            if "__has_include" in search[0] and "op.h" in (search["quoted"], search["angled"]):
                raise Inseparable(f'{path} asks for "op.h", which a unity build does not have')
            if added_folder:
                _check_search(search, Path(path), added_folder)


def _check_search(search: re.Match[str], path: Path, folder: Path) -> None:
    """Alone, the kernel file's `folder` is searched only on behalf of the files in it."""
    if search["macro"] and path.parent != folder:
        raise Inseparable(f"{path} names a file through a macro, and a unity build might find another")
    name = search["quoted"]
    if name and (folder / name).is_file() and not (path.parent / name).is_file():
        raise Inseparable(f'in a unity build, "{name}" in {path} would mean {folder / name}')


def _check_preprocessed(text: str) -> None:
    batch = preprocessed.cut(text)
    own = batch.preamble
    if reason := next(_self_descriptions(own.own_text, features.without_literals(own.own_code)), None):
        raise Inseparable(reason)
    reasons = {body.candidate_id: next(_reasons(batch.preamble, body), None) for body in batch.bodies}
    if first := next(filter(None, reasons.values()), None):
        # Naming all that it applies to saves preprocessing the batch again for each.
        raise Inseparable(first, [candidate_id for candidate_id, reason in reasons.items() if reason == first])


def _reasons(preamble: Preamble, body: Body) -> Iterator[str]:
    try:
        yield from _construct_in_body(preamble, body)
        yield from _lookup_differences(preamble, body)
    except NotUnderstood as error:
        yield f"it has a declaration that is not understood, near `{error.near}`"


def _check_ptx(ptx: str) -> None:
    alignments = set()
    for line in _PTX_DECLARATION.findall(ptx):
        kinds = re.findall(r"\.(\w+)", line)
        if "const" in kinds:
            raise Inseparable("it has __constant__ data, whose offsets would move", named_in(line) or None)
        if "extern" in kinds:
            if "shared" in kinds:
                alignments.update(re.findall(r"\.align (\d+)", line))
            elif NAMESPACE in line:
                raise _defined_elsewhere(line)
        elif NAMESPACE not in line and not _is_idle_tag(line, ptx):
            _check_preamble_definition(_ptx_name(line), kinds)
    if len(alignments) > 1:
        raise Inseparable("its dynamic shared memory has different alignments, and all would get the largest")


def _is_idle_tag(declaration: str, ptx: str) -> bool:
    """An empty object that no instruction names, such as CuTe's `_`."""
    return _PTX_EMPTY_OBJECT.fullmatch(declaration) is not None and ptx.count(_ptx_name(declaration)) == 1


def _check_preamble_definition(name: str, kinds: list[str]) -> None:
    if "func" in kinds:
        raise Inseparable(f"{name} is not inlined, so candidates would share its code and registers")
    if "global" in kinds and not _is_shareable(name):
        raise _shared_variable(name)


def _is_shareable(symbol: str) -> bool:
    if internal := _INTERNAL_NAMESPACE.search(symbol):
        end = internal.end("length") + int(internal["length"])
        symbol = symbol[: internal.start()] + symbol[end:]
    return _SHAREABLE.match(symbol) is not None


def _ptx_name(declaration: str) -> str:
    match = _PTX_NAME.search(_PTX_PARAMETERS_OR_VALUE.sub("", declaration))
    return match[0] if match else ""


def _defined_elsewhere(symbol: str) -> Inseparable:
    return Inseparable('it declares, below "op.h", something that another file defines', named_in(symbol))


def _shared_variable(name: str) -> Inseparable:
    return Inseparable(f"its preamble has a variable, {name}, of which each candidate needs its own")
