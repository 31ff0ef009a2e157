"""A digest of all that is the user's in a variant's compiled code: its tokens, its flags and its architecture.

Objects would not do. They change with a moved __LINE__, with our own headers, with the host compiler and with who
shares their unity build. Tuning files store these digests, so a change to how one is computed makes them stale.
"""

import os
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pipeline.codegen import kernel
from pipeline.compile.candidates import Candidates
from pipeline.errors import CommandError, PipelineError
from pipeline.model import archs, space
from pipeline.model.archs import Target
from pipeline.model.library import Source
from pipeline.model.op import Candidate, Op, Params, Variant
from pipeline.model.winner import Winner
from pipeline.nvcc import depfile, effects, host, lexer
from pipeline.project import layout
from pipeline.project.recipe import with_targets
from pipeline.store.cache import Result
from pipeline.store.inputs import Inputs, Watch, existing, merged
from pipeline.system import files, process
from pipeline.tune.tuning_file import Provenance

_TOKEN = lexer.token_pattern(
    r"\.\.\.|<=>|->\*?|\.\*|::|##|\+\+|--|&&|\|\||<<=?|>>=?|[-+*/%&|^<>=!]=",
    literal=rf"(?:u8|[uUL])?(?:{lexer.STRING}|{lexer.CHARACTER})\w*",
)
_DIRECTIVE = re.compile(r"^[ \t]*#(.*)", re.M)
_MACRO_WITH_PARAMETERS = re.compile(rf"\s*define\s+{lexer.NAME}\(")

_DEFINED = "TDBR"  # nm's letters
_WEAK = "W"  # most of these are up to the host compiler, so they count only where a file may instantiate them itself
_STANDARD = re.compile(r"_ZN?K?S")
_MENTIONS_OF_A_USE = 2  # the first is its declaration, which a shared header shows to every op
_MANGLED = re.compile(r"_Z(?P<nested>N[rVKRO]*)?")
_LENGTH = re.compile(r"\d+")

_FIRST_RENDERED = 64  # candidates of a template; a large space would take too long to render whole
_DIGITS = 16  # that a tuning file keeps


class TokenHash(NamedTuple):
    """What a file says once its comments and its layout are left out."""

    digest: str
    counts: Counter[str]  # of each token


class _Code(NamedTuple):
    """A source with its headers and its flags."""

    digest: str
    hashes: list[TokenHash]


class Fingerprints:
    """Of one op. Ask once its sources have been generated, and the plain ones compiled."""

    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._builder = candidates.builder
        self._op = candidates.op
        self._watch = Watch()
        self._read: set[Inputs] = set()
        self._lock = threading.Lock()
        # Each is asked once, so the answers agree with each other even if a file is edited meanwhile.
        self._file = cache(self._hash_file)
        self._effects = cache(self._ask_effects)

    @property
    def inputs(self) -> Inputs:
        """What the answers so far were made from."""
        return self._candidates.origins(merged(self._read)) | self._candidates.template_inputs()

    def provenance(self, variant: Variant, sm: int, winners: Iterable[Winner], driver: str = "") -> Provenance:
        """What winners would be measured under now, on a GPU of this compute capability."""
        fingerprint = self.of(variant, sm, [winner.candidate.params for winner in winners])
        nvcc = self._builder.toolchain(self._op.nvcc_flags).version
        return Provenance(_space_digest(self._op, variant), nvcc, driver, fingerprint[:_DIGITS])

    def of(self, variant: Variant, sm: int, winners: Iterable[Params]) -> str:
        """The op must have code for a GPU of this compute capability."""
        op = self._op
        target = archs.serving(op.targets, sm)
        assert target
        default, *others = space.candidates_of(self._candidates.defaults_of(variant, target))
        with self._lock:
            if kernel.is_template(op):
                codes = self._renderings(default, [*(other.params for other in others), *winners], target)
            else:
                # Every candidate reads the same headers, since no param can stand in an #if.
                first = next(iter(self._candidates.defaults_for(target)))
                codes = [self._candidate_code(self._file(str(op.source)), first, target)]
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
                source = token_hash(self._candidates.source_text(candidate))
                # To preprocess every loser would take too long, so they count with the default's headers.
                code = self._candidate_code(source, candidate if candidate.params in shipped else default, target)
                codes.append(code._replace(digest=files.key(sorted(candidate.params.items()), code.digest)))
        return codes

    def _candidate_code(self, source: TokenHash, with_headers_of: Candidate, target: Target) -> _Code:
        candidates = self._candidates
        candidates.write(with_headers_of)
        # Candidates' flags differ only in which op.h they lead to, so any one stands for all.
        own_flags = candidates.flags(next(iter(candidates.defaults)))
        flags = self._effects(tuple(own_flags), (target,), ".cu")
        return self._code(source, flags, candidates.nvcc_args(with_headers_of, [target]))

    def _called(self, codes: Sequence[_Code], sm: int) -> list[str]:
        """The digests of the plain sources that `codes` may call, at any depth."""
        found: dict[Source, _Code] = {}
        todo = list(codes)
        while todo:
            hashes = todo.pop().hashes
            used = [name for name in self._homes if sum(one.counts[name] for one in hashes) >= _MENTIONS_OF_A_USE]
            for source in {source for name in used for source in self._homes[name]} - found.keys():
                found[source] = self._source_code(source, sm)
                todo.append(found[source])
        return sorted(code.digest for code in found.values())

    @cached_property
    def _homes(self) -> dict[str, set[Source]]:
        """The plain sources that define each name."""
        homes = defaultdict(set)
        for path, source in self._builder.recipe.plain_objects().items():
            tokens = self._file(source.path).counts
            for symbol in host.symbol_table(self._builder.compiler, Path(path).read_bytes()):
                name = plain_name(symbol.name)
                may_be_instance = symbol.letter == _WEAK and not _STANDARD.match(symbol.name)
                if symbol.letter in _DEFINED or (may_be_instance and tokens["template"] and tokens[name]):
                    homes[name].add(source)
        return homes

    def _source_code(self, source: Source, sm: int) -> _Code:
        suffix = os.path.splitext(source.path)[1]
        target = archs.serving(source.targets, sm) if suffix == ".cu" else None
        targets = (target,) if target else ()
        args = self._builder.nvcc_args(source.path, targets, source.nvcc_flags)
        code = self._code(self._file(source.path), self._effects(source.nvcc_flags, targets, suffix), args)
        return code._replace(digest=files.key(code.digest, archs.names(targets)))

    def _code(self, source: TokenHash, flags: effects.Effects, args: Sequence[str]) -> _Code:
        name = self._op.name
        not_users = (
            *flags.foreign_folders,
            str(layout.generated(name)),
            str(layout.candidates(name)),
            str(layout.STAND_INS),
        )
        foreign = tuple(os.path.realpath(folder) + os.sep for folder in not_users)
        # A rendering's #line directives bring its templates into the list.
        templates = set(map(os.path.realpath, existing(self._candidates.template_inputs())))
        listed = {os.path.realpath(path): path for path in self._headers(args)}
        headers = {real: path for real, path in listed.items() if real not in templates}
        hashes = [source, *(self._file(path) for real, path in headers.items() if not real.startswith(foreign))]
        return _Code(files.key([one.digest for one in hashes], flags.options), hashes)

    def _headers(self, args: Sequence[str]) -> list[str]:
        """Those that nvcc reads for one architecture. What the build has listed depends on which others it has."""
        compiler = self._builder.compiler

        def make() -> Result:
            watch = Watch()
            with compiler.scratch.folder() as folder:
                process.run([compiler.nvcc, *(arg for arg in args if arg != "-c"), "-M", "-o", folder / "rules.d"])
                read = list(filter(os.path.isfile, depfile.prerequisites(folder / "rules.d")))
            inputs = compiler.headers.inputs([compiler.toolchain(args).cxx, *args], read, watch)
            return Result({"read": files.pack(read[1:])}, inputs)

        key = compiler.key("headers", args, compiler.toolchain(args).root)  # the entry has the toolkit's paths
        found = compiler.cache.recall(key)
        if not found:
            try:
                found = make()
            except CommandError:  # whoever compiles it reports that
                return []
            compiler.cache.remember(key, found.entry, found.inputs)
        self._read.add(found.inputs)
        return files.unpack(found.entry["read"], list[str])

    def _hash_file(self, path: str) -> TokenHash:
        found = token_hash(files.read_source(path))
        self._read.add(self._watch.inputs([path]))
        return found

    def _ask_effects(self, own: tuple[str, ...], targets: tuple[Target, ...], suffix: str) -> effects.Effects:
        with_codes = with_targets(self._builder.recipe.flags(own), targets)
        found = effects.ask(self._builder.compiler.nvcc, with_codes[len(targets) :], with_codes[: len(targets)], suffix)
        self._read.add(self._watch.inputs(found.read))
        return found


def token_hash(text: str) -> TokenHash:
    code = lexer.replace_comments_and_literals(lexer.spliced(text), _on_one_line)
    parts = _DIRECTIVE.split(code)
    tokens = _TOKEN.findall(parts[0])
    for directive, following in zip(parts[1::2], parts[2::2], strict=True):
        # White space means something in two places: at the line's end, and between a macro's name and a bracket.
        if not re.match(r"\s*line\b", directive):
            tokens += ["#(" if _MACRO_WITH_PARAMETERS.match(directive) else "#", *_TOKEN.findall(directive), "\n"]
        tokens += _TOKEN.findall(following)
    return TokenHash(files.key(" ".join(tokens)), Counter(tokens))


def _on_one_line(comment_or_literal: str) -> str:
    if comment_or_literal.startswith("/"):
        return " "
    if comment_or_literal.startswith("R"):
        return f'"raw {files.key(comment_or_literal)}"'
    return comment_or_literal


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


def _space_digest(op: Op, variant: Variant) -> str:
    """Of all in op.toml that could change a search's result."""
    tuning = op.tuning
    workloads = op.fitting(tuning.workloads, variant)
    restrictions = (*tuning.restrictions, *tuning.size_restrictions)
    return files.key(tuning.params, restrictions, tuning.budget, workloads)[:_DIGITS]
