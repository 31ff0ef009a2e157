"""A digest of all that is the user's in a variant's compiled code: its tokens, its flags and its architecture.

Objects would not do. They change with a moved __LINE__, with our own headers, with the host compiler and with who
shares their unit. Tuning files store these digests, so a change to how one is computed makes them stale.
"""

import os
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from pipeline.codegen import kernel
from pipeline.compile import objects
from pipeline.compile.builder import Builder
from pipeline.compile.candidates import Candidates
from pipeline.compile.link import called_objects
from pipeline.errors import CommandError, PipelineError
from pipeline.model import archs, space
from pipeline.model.archs import Target
from pipeline.model.library import Source
from pipeline.model.op import Candidate, Op, Params, Variant
from pipeline.model.space import candidates_of
from pipeline.nvcc import depfile, effects, host, lexer
from pipeline.nvcc.compiler import Built, Compiler
from pipeline.nvcc.effects import Effects
from pipeline.project import layout
from pipeline.project.recipe import with_targets
from pipeline.store.cache import Result
from pipeline.store.inputs import FileStates, Inputs, Watch
from pipeline.system import files, process
from pipeline.system.release import own_digest

_NAME = r"[\w$]+"
_NUMBER = r"\.?\d(?:[eEpP][+-]|'?[\w.])*"
_LITERAL = rf"(?:u8|[uUL])?(?:{lexer.STRING}|{lexer.CHARACTER})\w*"
_LONG_OPERATOR = r"\.\.\.|<=>|->\*?|\.\*|::|##|\+\+|--|&&|\|\||<<=?|>>=?|[-+*/%&|^<>=!]="
_TOKEN = re.compile("|".join([_LITERAL, _NUMBER, _NAME, _LONG_OPERATOR, r"\S"]))

_DIRECTIVE = re.compile(r"^[ \t]*#(.*)", re.M)
_HEADER = r'\s*(?:<(?P<angled>[^>]+)>|"(?P<quoted>[^"]+)")'
_INCLUDE = re.compile(rf"\s*(?:include|import)(?P<next>_next)?\b(?:{_HEADER})?")
_HAS_INCLUDE = re.compile(rf"__has_include(?P<next>_next)?\s*\({_HEADER}")
_LINE = re.compile(r"\s*line\b")
_MACRO_WITH_PARAMETERS = re.compile(rf"\s*define\s+{_NAME}\(")

_DEFINED = "TDBR"  # nm's letters. Which weak symbols an object has is up to the host compiler
_MENTIONS_OF_A_USE = 2  # the first is its declaration, which a shared header shows to every op
_MANGLED = re.compile(r"_Z(?P<nested>N[rVKRO]*)?")
_LENGTH = re.compile(r"\d+")

_FIRST_RENDERED = 64  # candidates of a template; a large space would take too long to render whole


# Tuning files store digests that are made from these, so a change to how one is computed makes them stale.


class Include(NamedTuple):
    name: str  # empty if a macro gives it
    is_quoted: bool = False
    is_next: bool = False


class TokenHash(Struct, frozen=True):
    digest: str  # of its tokens
    includes: tuple[Include, ...]  # in every branch of every #if, with those that it only asks about
    names: dict[str, int]  # how often each identifier occurs


def token_hash(text: str) -> TokenHash:
    code = lexer.replace_comments_and_literals(lexer.spliced(text), _on_one_line)
    parts = _DIRECTIVE.split(code)
    tokens = _TOKEN.findall(parts[0])
    includes: list[Include] = []
    for directive, following in zip(parts[1::2], parts[2::2], strict=True):
        includes += _includes(directive)
        tokens += _directive_tokens(directive)
        tokens += _TOKEN.findall(following)
    names = {token: count for token, count in Counter(tokens).items() if token.isidentifier()}
    return TokenHash(files.key(" ".join(tokens)), tuple(includes), names)


def _on_one_line(comment_or_literal: str) -> str:
    if comment_or_literal.startswith("/"):
        return " "
    if comment_or_literal.startswith("R"):
        return f'"raw {files.key(comment_or_literal)}"'
    return comment_or_literal


def _directive_tokens(directive: str) -> list[str]:
    """White space means something in two places: at the line's end, and between a macro's name and a bracket."""
    if _LINE.match(directive):
        return []
    start = "#(" if _MACRO_WITH_PARAMETERS.match(directive) else "#"
    return [start, *_TOKEN.findall(directive), "\n"]


def _includes(directive: str) -> list[Include]:
    included = _INCLUDE.match(directive)
    matches = [included] if included else _HAS_INCLUDE.finditer(directive)
    return [
        Include(match["quoted"] or match["angled"] or "", is_quoted=bool(match["quoted"]), is_next=bool(match["next"]))
        for match in matches
    ]


class Callees:
    def __init__(self, builder: Builder, op: Op) -> None:
        self.linked: set[Source] = set()  # those that the defaults' objects need
        self._homes: defaultdict[str, set[Source]] = defaultdict(set)  # by each name that they define
        sources = builder.recipe.plain_objects()
        for path, source in sources.items():
            for symbol in host.symbol_table(builder.compiler, Path(path).read_bytes()):
                if symbol.letter in _DEFINED:
                    self._homes[plain_name(symbol.name)].add(source)

        def link(path: str) -> Built:
            self.linked.add(sources[path])
            return Built(Path(path).read_bytes(), "", frozenset())

        defaults = [Path(path).read_bytes() for path in objects.objects_in(layout.objects(op.name))]
        called_objects(builder, defaults, link)

    def named_in(self, gists: Iterable[TokenHash]) -> set[Source]:
        """Those that define a name which a source and its headers use. Any candidate's calls are among them."""
        mentions: Counter[str] = Counter()
        for gist in gists:
            mentions.update({name: gist.names[name] for name in gist.names.keys() & self._homes.keys()})
        used = [name for name, count in mentions.items() if count >= _MENTIONS_OF_A_USE]
        return {source for name in used for source in self._homes[name]}


def plain_name(symbol: str) -> str:
    """As the source spells it, without its namespace or its parameters. A constructor goes by its class."""
    mangled = _MANGLED.match(symbol)
    if not mangled:
        return symbol
    name = ""
    position = mangled.end()
    while length := _LENGTH.match(symbol, position):
        position = length.end() + int(length[0])
        name = symbol[length.end() : position]
        if not mangled["nested"]:
            break
    return name


# What a compiler reads depends on the architectures, the host compiler and who shares the unit. Following every
# #include, in every branch, gives the same answer wherever it is asked.


class Reader:
    """Reads each file once, so its answers agree with each other even if a file is edited meanwhile."""

    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self._watch = Watch()
        self._states: dict[str, str] = {}  # as in a `Snapshot`
        self._gists: dict[str, TokenHash] = {}  # by path
        self._preprocessed: Inputs = frozenset()

    @property
    def inputs(self) -> Inputs:
        return self._preprocessed | {FileStates.of(self._states)}

    def note(self, path: str) -> None:
        """Makes a file one of the inputs."""
        self._states.setdefault(path, self._watch.state(path))

    def has(self, path: str) -> bool:
        if path not in self._states and not os.path.lexists(path):
            self._states[path] = files.ABSENT
        return self._states.get(path) != files.ABSENT and os.path.isfile(path)

    def file(self, path: str) -> TokenHash:
        if path not in self._gists:
            self._gists[path] = self.text(files.read_source(path))
            self.note(path)
        return self._gists[path]

    def text(self, text: str) -> TokenHash:
        """Kept in the cache, since a library such as CUTLASS takes seconds to go through."""
        store = self._compiler.store.local
        key = files.key("gist", own_digest(), text)
        if entry := store.get(key):
            return files.unpack(entry["gist"], TokenHash)
        found = token_hash(text)
        store.put(key, {"gist": files.pack(found)})
        return found

    def preprocessed(self, args: Sequence[str]) -> set[str]:
        """The files that nvcc's preprocessor finds for a compile. Only it can tell which header a macro names."""
        compiler = self._compiler

        def make() -> Result:
            watch = Watch()
            with compiler.scratch.folder() as folder:
                rules = folder / "rules.d"
                process.run([compiler.nvcc, *(arg for arg in args if arg != "-c"), "-M", "-o", rules])
                read = list(filter(os.path.isfile, depfile.prerequisites(rules)))
            inputs = compiler.headers.inputs([compiler.toolchain(args).cxx, *args], read, watch)
            return Result({"read": files.pack(read)}, inputs)

        key = compiler.key("headers", args, compiler.toolchain(args).root)  # the entry has the toolkit's paths
        found = compiler.cache.recall(key)
        if not found:
            found = make()
            compiler.cache.remember(key, found.entry, found.inputs)
        self._preprocessed |= found.inputs
        return set(files.unpack(found.entry["read"], list[str]))


class Search:
    """Finds the headers that are the user's, as a compiler with some flags would."""

    def __init__(self, reader: Reader, effects: Effects, generated: Iterable[Path]) -> None:
        """The `generated` folders have our own headers."""
        self._reader = reader
        self._effects = effects
        foreign = [*effects.foreign_folders, *map(str, generated)]
        self._foreign = tuple(os.path.realpath(folder) + os.sep for folder in foreign)
        self._found: dict[tuple[Include, str], dict[str, str]] = {}

    def headers(self, source: TokenHash, folder: str) -> dict[str, TokenHash]:
        """All that a source in `folder` may include, by their real paths, in the order in which they are met."""
        todo = [(Include(name, is_quoted=True), ".") for name in self._effects.forced]
        todo += [(include, folder) for include in source.includes]
        found: dict[str, TokenHash] = {}
        for include, beside in todo:
            for real_path, path in self._find(include, beside).items():
                if real_path not in found:
                    found[real_path] = header = self._reader.file(path)
                    todo += [(inner, os.path.dirname(path) or ".") for inner in header.includes]
        return found

    def own(self, paths: Iterable[str]) -> dict[str, str]:
        """Those of `paths` that are the user's, by their real paths."""
        by_real_path = {os.path.realpath(path): path for path in paths}
        return {real: path for real, path in by_real_path.items() if not real.startswith(self._foreign)}

    def _find(self, include: Include, beside: str) -> dict[str, str]:
        place = (include, beside if include.is_quoted else "")
        if place not in self._found:
            self._found[place] = self.own(self._matches(include, beside)) if include.name else {}
        return self._found[place]

    def _matches(self, include: Include, beside: str) -> Iterator[str]:
        """The first, or all that an #include_next could mean."""
        folders = self._effects.folders
        if include.is_quoted:
            folders = (beside, *self._effects.quoted_folders, *folders)
        for folder in folders:
            path = os.path.join(folder, include.name)
            if self._reader.has(path):
                yield path
                if not include.is_next:
                    return


class _Flags(NamedTuple):
    options: list[str]
    search: Search


class _Code(NamedTuple):
    """A source with its headers."""

    digest: str
    gists: list[TokenHash]


class Fingerprints:
    """Of one op. Ask once its defaults and the plain sources have been compiled."""

    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._builder = candidates.builder
        self._op = candidates.op
        self._reader = Reader(self._builder.compiler)
        self._asked: dict[str, _Flags] = {}
        self._lock = threading.Lock()

    @property
    def inputs(self) -> Inputs:
        """What the answers so far were made from."""
        return self._candidates.origins(self._reader.inputs) | self._candidates.template_inputs()

    def of(self, variant: Variant, sm: int, winners: Iterable[Params]) -> str:
        """For a GPU of this compute capability, which the op must have code for."""
        op = self._op
        target = archs.serving(op.targets, sm)
        assert target
        default, *others = candidates_of(self._candidates.defaults_of(variant, target))
        with self._lock:
            if kernel.is_template(op):
                codes = self._renderings(default, [*(other.params for other in others), *winners], target)
            else:
                codes = [self._candidate_code(default, target, may_preprocess=True)]
            called = self._called(codes, sm)
        own = list(dict.fromkeys(code.digest for code in codes))
        return files.key(own, called, str(target), str(op.schema), sorted(op.dtypes.items()))

    def _renderings(self, default: Candidate, winners: Iterable[Params], target: Target) -> list[_Code]:
        """Losers count too, as they do in a file that is no template, since an edit may make one win."""
        op = self._op
        variant = default.variant
        neighbours = [default.params | {name: value} for name, values in op.tuning.params.items() for value in values]
        shipped = [default.params, *winners]
        chosen = list(islice(space.allowed(op, variant, target.sm), _FIRST_RENDERED))
        for params in [*neighbours, *shipped]:
            if space.contains(op, Candidate(variant, params), target.sm):
                # The space's own values, in case JSON has turned 1.0 into 1.
                chosen.append(next(space.allowed(op, variant, target.sm, params)))
        codes = []
        for candidate in dict.fromkeys(Candidate(variant, params) for params in chosen):
            with suppress(PipelineError):  # one that can't be rendered is reported by whoever builds it
                code = self._candidate_code(candidate, target, may_preprocess=candidate.params in shipped)
                codes.append(code._replace(digest=files.key(sorted(candidate.params.items()), code.digest)))
        return codes

    def _candidate_code(self, candidate: Candidate, target: Target, may_preprocess: bool) -> _Code:
        candidates = self._candidates
        # Candidates' flags and folders differ only in which op.h they lead to, so any one stands for all.
        first = next(iter(candidates.defaults))
        flags = self._flags(candidates.flags(first), [target], ".cu")
        if kernel.is_template(self._op):
            source = self._reader.text(candidates.source_text(candidate))
        else:
            source = self._reader.file(str(self._op.source))

        def nvcc_args() -> list[str]:
            candidates.write(candidate)
            return candidates.nvcc_args(candidate, [target])

        return self._code(source, str(candidates.source(first).parent), flags, nvcc_args if may_preprocess else None)

    def _called(self, codes: Sequence[_Code], sm: int) -> list[str]:
        """The digests of the plain sources that `codes` may call, at any depth."""
        found: dict[Source, _Code] = {}
        todo = set(self._callees.linked)
        for code in codes:
            todo |= self._callees.named_in(code.gists)
        while todo:
            source = todo.pop()
            found[source] = self._source_code(source, sm)
            todo |= self._callees.named_in(found[source].gists) - found.keys()
        return sorted(code.digest for code in found.values())

    @cached_property
    def _callees(self) -> Callees:
        return Callees(self._builder, self._op)

    def _source_code(self, source: Source, sm: int) -> _Code:
        suffix = os.path.splitext(source.path)[1]
        target = archs.serving(source.targets, sm) if suffix == ".cu" else None
        targets = [target] if target else []
        flags = self._flags(source.nvcc_flags, targets, suffix)
        nvcc_args = partial(self._builder.nvcc_args, source.path, targets, source.nvcc_flags)
        code = self._code(self._reader.file(source.path), os.path.dirname(source.path), flags, nvcc_args)
        return code._replace(digest=files.key(code.digest, archs.names(targets)))

    def _code(self, source: TokenHash, folder: str, flags: _Flags, nvcc_args: Callable[[], list[str]] | None) -> _Code:
        """Given `nvcc_args`, the preprocessor is asked about any header that a macro names."""
        headers = flags.search.headers(source, folder)
        gists = [source, *headers.values()]
        if nvcc_args and any(not include.name for gist in gists for include in gist.includes):
            with suppress(CommandError):  # whoever compiles it reports that
                read = flags.search.own(self._reader.preprocessed(nvcc_args()))
                more = [self._reader.file(path) for real_path, path in read.items() if real_path not in headers]
                gists += sorted(more, key=lambda gist: gist.digest)
        return _Code(files.key([gist.digest for gist in gists], flags.options), gists)

    def _flags(self, own: Sequence[str], targets: Sequence[Target], suffix: str) -> _Flags:
        key = files.key(own, targets, suffix)
        if key not in self._asked:
            with_codes = with_targets(self._builder.recipe.flags(own), targets)
            codes, args = with_codes[: len(targets)], with_codes[len(targets) :]
            found = effects.ask(self._builder.compiler.nvcc, args, codes, suffix)
            for path in found.read:
                self._reader.note(path)
            generated = [layout.generated(self._op.name), layout.candidates(self._op.name)]
            self._asked[key] = _Flags(found.options, Search(self._reader, found, generated))
        return self._asked[key]
