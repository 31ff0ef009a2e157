"""`doit name=value`, or the environment variable KP_NAME."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec import Struct

from pipeline.errors import PipelineError, require_known
from pipeline.store.folder import Folder

_CHOICES = {
    "device": ("auto", "gpu", "emulator"),
    "tune": ("on", "off"),
    "debug": ("0", "1"),
    "remote_mode": ("read-write", "read-only"),
}


class Settings(Struct, frozen=True):
    archs: str = ""
    nvcc: str = ""
    device: str = "auto"
    tune: str = "on"
    only: str = ""
    debug: str = "0"
    cache_dir: str = "cache"
    cache_size: str = "10G"
    group: str = "on"
    command_timeout: str = "3600"
    remote: str = ""
    remote_mode: str = "read-write"
    scheduler: str = ""

    @property
    def largest_group(self) -> int:
        word = self.group.lower()
        return {"on": 12, "off": 1}.get(word) or _positive(word, "group", "on, off or a number of candidates")

    @property
    def timeout(self) -> int:
        return _positive(self.command_timeout, "command_timeout", "a number of seconds")

    @property
    def store(self) -> Folder:
        size = re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])i?)?b?", self.cache_size.lower())
        if not size:
            raise PipelineError(f"cache_size={self.cache_size}: write it like 500M or 10G")
        limit = float(size[1]) * 1024 ** " kmgt".index(size[2] or " ")
        root = Path(os.path.expanduser(self.cache_dir))
        if not self.remote:
            return Folder(root, int(limit))
        from pipeline.store import remote

        remote.check(self.remote)
        return remote.Shared(root, int(limit), self.remote, self.remote_mode == "read-write")

    def start_uploads(self) -> Callable[[], None]:
        """Returns what waits for them to finish."""
        if not self.remote:
            return lambda: None
        from pipeline.store.remote import Uploads

        return Uploads(self.store).finish

    def shown(self, name: str) -> str:
        from pipeline.store.remote import redacted

        return redacted(getattr(self, name))


NAMES = Settings.__struct_fields__


def read(command_line: Mapping[str, str], **defaults: str) -> Settings:
    values = {name: os.environ.get(f"KP_{name.upper()}", "") for name in NAMES}
    for name, value in command_line.items():
        if name in NAMES:
            values[name] = value
        else:
            _reject_near_miss(name)
    values["archs"] = values["archs"] or os.environ.get("TORCH_CUDA_ARCH_LIST", "")
    given = {name: value.strip() for name, value in values.items() if value.strip()}
    for name in given.keys() & _CHOICES.keys():
        given[name] = given[name].lower()
        require_known(f"value of {name}", [given[name]], _CHOICES[name])
    settings = Settings(**defaults | given)
    _ = settings.store, settings.largest_group, settings.timeout  # a bad value is an error now, not midway
    return settings


def origin(name: str, command_line: Mapping[str, str]) -> str:
    variables = [f"KP_{name.upper()}", *["TORCH_CUDA_ARCH_LIST"] * (name == "archs")]
    return "command line" if name in command_line else next((v for v in variables if os.environ.get(v)), "default")


def _positive(text: str, name: str, expected: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise PipelineError(f"{name}={text}: expected {expected}")
    return int(text)


def _reject_near_miss(name: str) -> None:
    """Any other name belongs to the user's own tasks."""
    from difflib import get_close_matches

    plain = name.lower().removeprefix("kp_").replace("-", "_")
    for close in get_close_matches(plain, NAMES, n=3, cutoff=0.74):
        if abs(len(close) - len(plain)) <= 1:
            raise PipelineError(f"unknown setting '{name}'; did you mean '{close}'?")
