"""Reading a TOML file into a struct."""

import re
import tomllib
from pathlib import Path
from typing import TypeVar

import msgspec

from pipeline.errors import PipelineError, suggestion

T = TypeVar("T", bound="Table")

_LARGEST = 1 << 20


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


def read(path: Path, kind: type[T], inner: dict[str, type[Table]]) -> T:
    """`inner` gives the kind of each nested table, so that an unknown key gets the right suggestion."""
    try:
        if path.stat().st_size > _LARGEST:
            raise PipelineError("the file is larger than the limit of 1 MiB")
        return msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), kind)
    except OSError as error:
        raise PipelineError(error.strerror) from None
    except UnicodeDecodeError as error:
        raise PipelineError(f"save the file as UTF-8 ({error})") from None
    except tomllib.TOMLDecodeError as error:
        raise PipelineError(f"not valid TOML: {error}") from None
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$.")
        place = place.rstrip("`")
        if unknown := re.search(r"unknown field `(.*)`", cause):
            known = inner.get(place.partition("[")[0], kind).__struct_fields__
            cause = f"unknown key '{unknown[1]}'{suggestion(unknown[1], known)}"
        elif missing := re.search(r"missing required field `(.*)`", cause):
            cause = f"the key '{missing[1]}' is missing"
        raise PipelineError(f"{place}: {cause}" if place else cause) from None
