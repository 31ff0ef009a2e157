"""`doit name=value`, or the environment variable KP_NAME, parsed once."""

import os
import re
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from pipeline.errors import PipelineError, located, require_known
from pipeline.nvcc.plan import Reuse
from pipeline.store.setup import CacheSettings

DEFAULTS = {
    "archs": "",
    "nvcc": "",
    "device": "auto",
    "tune": "on",
    "only": "",
    "debug": "0",
    "cache_dir": "cache",
    "cache_size": "10G",
    "group": "on",
    "reuse_ptx": "auto",
    "command_timeout": "3600",
    "remote": "",
    "remote_mode": "read-write",
    "scheduler": "",
}

TORCH_ARCHS = "TORCH_CUDA_ARCH_LIST"

_GROUP_WORDS = {"on": 12, "off": 1}
_SIZE = re.compile(r"(?P<number>\d+\.?\d*) *(?:(?P<unit>[kmgt])i?)?b?")
_UNITS = {None: 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_NEAR_MISS = 0.74  # how alike a name must be to one of ours to count as a misspelling


class WantedDevice(StrEnum):
    AUTO = "auto"
    GPU = "gpu"
    EMULATOR = "emulator"


class Given(Struct, frozen=True):
    """A setting as it was typed."""

    name: str
    text: str
    origin: str  # "command line", "default" or the name of a variable

    def __str__(self) -> str:
        return f"{self.name}={self.text}"


class Only(Struct, frozen=True):
    given: Given
    values: dict[str, tuple[str, ...]]  # as they were spelled, by axis


class Settings(Struct, frozen=True):
    archs: Given | None  # not targets yet, since "native" takes a compiler and a GPU to work out
    nvcc: str  # empty if it is to be looked for
    device: WantedDevice
    tune: bool
    only: Only | None
    debug: bool
    cache: CacheSettings
    largest_group: int
    reuse: Reuse
    command_timeout: int
    scheduler: str | None
    given: tuple[Given, ...]


def read(command_line: Mapping[str, str]) -> Settings:
    for name in command_line.keys() - DEFAULTS.keys():
        _reject_near_miss(name)
    given = {name: _look_up(name, command_line, default) for name, default in DEFAULTS.items()}
    return Settings(
        archs=given["archs"] if given["archs"].text else None,
        nvcc=given["nvcc"].text,
        device=WantedDevice(_one_of(given["device"], *WantedDevice)),
        tune=_one_of(given["tune"], "on", "off") == "on",
        only=_only(given["only"]),
        debug=_one_of(given["debug"], "0", "1") == "1",
        cache=read_cache(command_line),
        largest_group=_largest_group(given["group"]),
        reuse=read_reuse(command_line),
        command_timeout=_positive(given["command_timeout"], "a number of seconds"),
        scheduler=given["scheduler"].text or None,
        given=tuple(given.values()),
    )


def read_cache(command_line: Mapping[str, str], default_folder: str = DEFAULTS["cache_dir"]) -> CacheSettings:
    """The settings that `kp-nvcc` shares."""

    def given(name: str) -> Given:
        return _look_up(name, command_line, DEFAULTS[name])

    folder = _look_up("cache_dir", command_line, default_folder).text
    return CacheSettings(
        root=Path(os.path.expanduser(folder)),
        limit=_bytes(given("cache_size")),
        remote=given("remote").text or None,
        remote_is_writable=_one_of(given("remote_mode"), "read-write", "read-only") == "read-write",
    )


def read_reuse(command_line: Mapping[str, str]) -> Reuse:
    """`kp-nvcc` shares this one too."""
    return Reuse(_one_of(_look_up("reuse_ptx", command_line, DEFAULTS["reuse_ptx"]), *Reuse))


def _look_up(name: str, command_line: Mapping[str, str], default: str) -> Given:
    """An empty value on the command line undoes the variable KP_NAME."""
    variable = f"KP_{name.upper()}"
    if name in command_line:
        given = Given(name, command_line[name].strip(), "command line")
    else:
        given = Given(name, os.environ.get(variable, "").strip(), variable)
    if not given.text and name == "archs":
        given = Given(name, os.environ.get(TORCH_ARCHS, "").strip(), TORCH_ARCHS)
    return given if given.text else Given(name, default, "default")


def _one_of(given: Given, *words: str) -> str:
    word = given.text.lower()
    require_known(f"value of {given.name}", [word], words)
    return word


def _positive(given: Given, expected: str) -> int:
    if not given.text.isdecimal() or int(given.text) == 0:
        raise PipelineError(f"{given}: expected {expected}")
    return int(given.text)


def _largest_group(given: Given) -> int:
    word = given.text.lower()
    if word in _GROUP_WORDS:
        return _GROUP_WORDS[word]
    return _positive(given, "on, off or a number of candidates")


def _bytes(given: Given) -> int:
    size = _SIZE.fullmatch(given.text.lower())
    if not size:
        raise PipelineError(f"{given}: write it like 500M or 10G")
    return int(float(size["number"]) * _UNITS[size["unit"]])


def _only(given: Given) -> Only | None:
    if not given.text:
        return None
    values: dict[str, tuple[str, ...]] = {}
    with located(given):
        for item in given.text.split(","):
            axis, colon, value = (part.strip() for part in item.partition(":"))
            if not colon:
                raise PipelineError("write it like dtype:float16,causal:true")
            values[axis] = (*values.get(axis, ()), value)
    return Only(given, values)


def _reject_near_miss(name: str) -> None:
    """Any other name belongs to the user's own tasks."""
    from difflib import get_close_matches

    plain = name.lower().removeprefix("kp_").replace("-", "_")
    for close in get_close_matches(plain, DEFAULTS, n=3, cutoff=_NEAR_MISS):
        if abs(len(close) - len(plain)) <= 1:
            raise PipelineError(f"unknown setting '{name}'; did you mean '{close}'?")
