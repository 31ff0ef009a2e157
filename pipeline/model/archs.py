"""GPU architectures, as PyTorch, CMake and nvcc spell them."""

import re
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from pipeline.errors import PipelineError

Spelling = str | Sequence[str | int | float]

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
}

# A spelling's form, and for each target that it names, whether that is PTX.
_FORMS = {
    r"(\d\d?\.\d)([af]?)": [False],
    r"(\d\d?\.\d)([af]?)\+ptx": [False, True],
    r"(\d{2,3})([af]?)": [False, True],
    r"(\d{2,3})([af]?)-real": [False],
    r"(\d{2,3})([af]?)-virtual": [True],
    r"sm_(\d{2,3})([af]?)": [False],
    r"compute_(\d{2,3})([af]?)": [True],
}


class Target(Struct, frozen=True, order=True):
    """Machine code or PTX for one architecture."""

    sm: int
    suffix: str = ""  # "a" runs on this architecture alone, and "f" on its family
    ptx: bool = False

    def __str__(self) -> str:
        return f"{'compute' if self.ptx else 'sm'}_{self.sm}{self.suffix}"

    @property
    def gencode(self) -> str:
        return f"-gencode=arch=compute_{self.sm}{self.suffix},code={self}"

    @property
    def last_sm(self) -> int:
        """The newest compute capability that runs this code."""
        if self.suffix == "a":
            return self.sm
        return 9999 if self.ptx and not self.suffix else self.sm // 10 * 10 + 9


def parse(spelling: Spelling, native: Callable[[], Iterable[int]] = tuple) -> tuple[Target, ...]:
    """`native` gives the compute capabilities of this machine's GPUs."""
    targets: set[Target] = set()
    for word in _words(spelling):
        found = [Target(sm) for sm in native()] if word == "native" else _parse_word(word)
        if not found:
            raise PipelineError("'native' needs a GPU, and there is none; name the architectures instead")
        targets.update(found)
    if not targets:
        raise PipelineError("no architecture is named")
    return tuple(sorted(targets))


def narrow(library: Sequence[Target], spelling: Spelling) -> tuple[Target, ...]:
    """Those of the library's targets that an op or a source names."""
    kept: set[Target] = set()
    for word in _words(spelling):
        named = _parse_word(word.removesuffix("+"))
        for target in library:
            same = [Target(t.sm, t.suffix or target.suffix, target.ptx) for t in named if t.sm == target.sm]
            kept.update(same or ([target] if word.endswith("+") and target.sm > named[0].sm else []))
    return tuple(sorted(kept))


def by_preference(targets: Iterable[Target]) -> list[Target]:
    """The order in which a GPU takes them: machine code before PTX, then the newest and most specific."""
    return sorted(targets, key=lambda target: (target.ptx, -target.sm, target.last_sm, not target.suffix))


def serving(targets: Iterable[Target], sm: int) -> Target | None:
    return next((target for target in by_preference(targets) if target.sm <= sm <= target.last_sm), None)


def names(targets: Iterable[Target]) -> str:
    return " ".join(map(str, targets))


def _words(spelling: Spelling) -> list[str]:
    text = spelling if isinstance(spelling, str) else " ".join(map(str, spelling))
    return re.findall(r"[^;,\s]+", text.lower())


def _parse_word(word: str) -> list[Target]:
    if word in _FAMILIES:
        return list(parse(_FAMILIES[word]))
    for form, kinds in _FORMS.items():
        if match := re.fullmatch(form, word):
            return [Target(int(match[1].replace(".", "")), match[2], ptx) for ptx in kinds]
    raise PipelineError(
        f"unknown architecture '{word}'; write it like 8.6, 9.0a, 12.0+PTX, 120-virtual, sm_90 or Hopper"
    )
