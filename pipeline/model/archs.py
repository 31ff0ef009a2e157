"""GPU architectures, as PyTorch, CMake and nvcc spell them."""

import re
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum

from msgspec import Struct

from pipeline.errors import PipelineError

Spelling = str | Sequence[str | int | float]
Lister = Callable[[], Iterable[int]]  # of compute capabilities

_FAMILIES = {
    "maxwell": "5.0 5.2+ptx",
    "maxwell+tegra": "5.3",
    "pascal": "6.0 6.1+ptx",
    "volta": "7.0+ptx",
    "volta+tegra": "7.2",
    "turing": "7.5+ptx",
    "ampere": "8.0 8.6+ptx",
    "ampere+tegra": "8.7",
    "ada": "8.9+ptx",
    "hopper": "9.0+ptx",
    "blackwell": "10.0 10.3 12.0 12.1+ptx",
    "blackwell+tegra": "11.0",
    "rubin": "10.7+ptx",
}
_ALL = ("all", "all-major")

# Machine code for one of these runs on no other GPU, and no other's runs on it.
_TEGRAS = (53, 62, 72, 87, 101)
_RENUMBERED = {101: 110}  # by CUDA 13

_ANY_LATER_SM = 9999  # stands for GPUs that don't exist yet
_MINORS_PER_MAJOR = 10  # sm_86 is major version 8 and minor version 6


class _Form(Struct, frozen=True):
    """A way to spell an architecture, and the kinds of code that it asks for."""

    pattern: str
    machine_code: bool = False
    ptx: bool = False


_DOTTED = r"(?P<sm>\d\d?\.\d)(?P<suffix>[af]?)"
_UNDOTTED = r"(?P<sm>\d{2,3})(?P<suffix>[af]?)"
_FORMS = (
    # PyTorch
    _Form(_DOTTED, machine_code=True),
    _Form(rf"{_DOTTED}\+ptx", machine_code=True, ptx=True),
    # CMake
    _Form(_UNDOTTED, machine_code=True, ptx=True),
    _Form(f"{_UNDOTTED}-real", machine_code=True),
    _Form(f"{_UNDOTTED}-virtual", ptx=True),
    # nvcc
    _Form(f"sm_{_UNDOTTED}", machine_code=True),
    _Form(f"compute_{_UNDOTTED}", ptx=True),
)


class Target(Struct, frozen=True, order=True):
    """Machine code or PTX for one architecture."""

    sm: int
    suffix: str = ""  # "a" runs on this architecture alone, and "f" on its family
    ptx: bool = False

    def __str__(self) -> str:
        kind = "compute" if self.ptx else "sm"
        return f"{kind}_{self.sm}{self.suffix}"

    @property
    def dotted(self) -> str:
        """As PyTorch spells its architecture, such as 9.0a."""
        return f"{self.sm / _MINORS_PER_MAJOR:.1f}{self.suffix}"

    @property
    def gencode(self) -> str:
        return f"-gencode=arch=compute_{self.sm}{self.suffix},code={self}"

    @property
    def lto_gencode(self) -> str:
        """With PTX beside the intermediate code, since the emulator has nothing else to run."""
        name = f"{self.sm}{self.suffix}"
        return f"-gencode=arch=compute_{name},code=[lto_{name},compute_{name}]"

    def serves(self, sm: int) -> bool:
        return sm == self.renumbered_sm or (self.sm <= sm <= self.last_sm and sm != self.skipped_sm)

    @property
    def skipped_sm(self) -> int:
        """One in its range that it does not run on, or 0."""
        later = [sm for sm in _TEGRAS if self.sm < sm <= self.last_sm]
        return later[0] if later and not self.ptx else 0

    @property
    def renumbered_sm(self) -> int:
        """What a newer driver calls its GPU."""
        return _RENUMBERED.get(self.sm, self.sm)

    @property
    def last_sm(self) -> int:
        """The newest compute capability that runs this code."""
        if self.suffix == "a" or (self.sm in _TEGRAS and not self.ptx):
            return self.sm
        if self.ptx and not self.suffix:
            return _ANY_LATER_SM
        next_major = self.sm // _MINORS_PER_MAJOR + 1
        return next_major * _MINORS_PER_MAJOR - 1


def parse(spelling: Spelling, native: Lister = tuple, supported: Lister = tuple) -> tuple[Target, ...]:
    """`native` gives the compute capabilities of this machine's GPUs, and `supported` those that nvcc has."""
    targets: set[Target] = set()
    for word in _words(spelling):
        if word == "native":
            targets.update(_native_targets(native))
        elif word in _ALL:
            targets.update(_all_targets(list(supported()), only_majors=word != "all"))
        else:
            targets.update(_parse_word(word))
    if not targets:
        raise PipelineError("no architecture is named")
    return tuple(sorted(targets))


def narrow(library: Sequence[Target], spelling: Spelling) -> tuple[Target, ...]:
    """Those of the library's targets that an op or a source names. A word that ends in + names all later ones too."""
    kept: set[Target] = set()
    for word in _words(spelling):
        if word in _ALL:
            kept.update(target for target in library if word == "all" or target.sm % _MINORS_PER_MAJOR == 0)
            continue
        named = _parse_word(word.removesuffix("+"))
        for target in library:
            covering = [wanted for wanted in named if _covers(wanted, target)]
            if covering:
                kept.update(_with_features(target, wanted) for wanted in covering)
            elif word.endswith("+") and target.sm > named[0].sm:
                kept.add(target)
    return tuple(sorted(kept))


def among(targets: Sequence[Target], spelling: Spelling) -> list[Target]:
    """Those of `targets` for the architectures that are named, whatever their suffix and their kind of code."""
    named = {target.sm for target in narrow(targets, spelling)}
    return [target for target in targets if target.sm in named]


def by_preference(targets: Iterable[Target]) -> list[Target]:
    """The order in which a GPU takes them: machine code before PTX, then the newest and most specific."""
    return sorted(targets, key=lambda target: (target.ptx, -target.sm, target.last_sm, not target.suffix))


def serving(targets: Iterable[Target], sm: int) -> Target | None:
    """The target whose code a GPU of this compute capability runs."""
    for target in by_preference(targets):
        if target.serves(sm):
            return target
    return None


def names(targets: Iterable[Target]) -> str:
    return " ".join(map(str, targets))


def _covers(wanted: Target, target: Target) -> bool:
    """Code for a family, such as 12.0f, is also for its later members."""
    return wanted.sm == target.sm or (wanted.suffix == "f" and wanted.sm < target.sm <= wanted.last_sm)


def _with_features(target: Target, wanted: Target) -> Target:
    """An op may need 9.0a where the library asks only for 9.0. An "a" has all the features of its family."""
    is_enough = wanted.suffix == "f" and target.suffix == "a"
    return Target(target.sm, target.suffix if is_enough else wanted.suffix or target.suffix, target.ptx)


def _words(spelling: Spelling) -> list[str]:
    text = spelling if isinstance(spelling, str) else " ".join(map(str, spelling))
    return re.findall(r"[^;,\s]+", text.lower())


def _all_targets(supported: list[int], only_majors: bool) -> list[Target]:
    """As nvcc takes these words: the oldest always counts as a major version, and the newest of those has PTX too."""
    majors = [sm for sm in supported if sm % _MINORS_PER_MAJOR == 0 or sm == min(supported)]
    machine_code = [Target(sm) for sm in (majors if only_majors else supported)]
    return [*machine_code, Target(max(majors), ptx=True)] if majors else []


def _native_targets(native: Lister) -> list[Target]:
    found = [Target(sm) for sm in native()]
    if not found:
        raise PipelineError("'native' needs a GPU, and there is none; name the architectures instead")
    return found


def _parse_word(word: str) -> list[Target]:
    if word in _FAMILIES:
        return list(parse(_FAMILIES[word]))
    for form in _FORMS:
        match = re.fullmatch(form.pattern, word)
        if not match:
            continue
        sm = int(match["sm"].replace(".", ""))
        targets = []
        if form.machine_code:
            targets.append(Target(sm, match["suffix"]))
        if form.ptx:
            targets.append(Target(sm, match["suffix"], ptx=True))
        return targets
    raise PipelineError(
        f"unknown architecture '{word}'; write it like 8.6, 9.0a, 12.0+PTX, 120-virtual, sm_90 or Hopper"
    )


class Backend(StrEnum):
    REAL = "real"  # by nvcc, with CUDA's runtime: what users ship
    EMULATED = "emulated"  # for the CPU, with the emulator's runtime
