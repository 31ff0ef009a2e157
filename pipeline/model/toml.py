"""Reading a TOML file into a struct."""

import re
import tomllib
from pathlib import Path
from typing import TypeVar

import msgspec

from pipeline.errors import PipelineError, suggestion

_SMALLEST = -(2**63)
_LARGEST = 2**63 - 1
_LARGEST_UNSIGNED = 2**64 - 1
_HEXADECIMAL = 16

T = TypeVar("T", bound="Table")

_LARGEST_FILE = 1 << 20  # bytes
# A param is a constant of the kernel's alone, so it may be an unsigned pattern of bits, such as a hash's multiplier.
_PLACES_OF_PARAMS = ("tune.params.", "tune.default")


def fits_64_bits(number: int) -> bool:
    return _SMALLEST <= number <= _LARGEST


def fits_unsigned(number: int) -> bool:
    return 0 <= number <= _LARGEST_UNSIGNED


def require_64_bits(number: int, what: str = "the integer") -> int:
    if not fits_64_bits(number):
        raise integer_too_large(what)
    return number


def parse_integer(digits: str) -> int:
    try:
        number = int(digits, _HEXADECIMAL) if "x" in digits.lower() else int(digits)
    except ValueError:  # more digits than Python converts
        raise integer_too_large("the integer") from None
    return require_64_bits(number)


def integer_too_large(what: str) -> PipelineError:
    # The message leaves the number out, as Python refuses to print one of thousands of digits.
    return PipelineError(f"{what} does not fit in 64 bits, which hold -2**63 to 2**63 - 1")


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A TOML table as it is written, with a field for each key."""


def read(path: Path, kind: type[T], inner: dict[str, type[Table]]) -> T:
    return convert(document(path), kind, inner)


def convert(parsed: dict[str, object], kind: type[T], inner: dict[str, type[Table]]) -> T:
    """`inner` gives the kind of each nested table, so that an unknown key gets the right suggestion."""
    for key, value in parsed.items():
        _require_64_bits(value, key)
    try:
        return msgspec.convert(parsed, kind)
    except msgspec.ValidationError as error:
        raise PipelineError(_reworded(error, kind, inner)) from None


def document(path: Path) -> dict[str, object]:
    return _parse(_read_text(path))


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise PipelineError("the file is larger than the limit of 1 MiB")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise PipelineError(error.strerror) from None
    except UnicodeDecodeError as error:
        raise PipelineError(f"save the file as UTF-8 ({error})") from None


def _parse(text: str) -> dict[str, object]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise PipelineError(f"not valid TOML: {error}") from None
    except ValueError:  # more digits than Python converts
        raise integer_too_large("an integer") from None


def _require_64_bits(value: object, place: str) -> None:
    """TOML's integers have 64 bits, but tomllib reads any."""
    if isinstance(value, dict):
        for key, item in value.items():
            _require_64_bits(item, f"{place}.{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _require_64_bits(item, f"{place}[{index}]")
    elif isinstance(value, int):
        is_bit_pattern = place.startswith(_PLACES_OF_PARAMS) and fits_unsigned(value)
        if not is_bit_pattern:
            require_64_bits(value, f"{place}: the integer")


def _reworded(error: msgspec.ValidationError, kind: type[Table], inner: dict[str, type[Table]]) -> str:
    """msgspec's message, in terms of TOML's keys and with the place first."""
    cause, _, place = str(error).partition(" - at `$.")
    place = place.rstrip("`")
    unknown = re.search(r"unknown field `(?P<key>.*)`", cause)
    missing = re.search(r"missing required field `(?P<key>.*)`", cause)
    if unknown:
        key = unknown["key"]
        table_name, _, _ = place.partition("[")
        known = inner.get(table_name, kind).__struct_fields__
        cause = f"unknown key '{key}'{suggestion(key, known)}"
    elif missing:
        cause = f"the key '{missing['key']}' is missing"
    if place:
        return f"{place}: {cause}"
    return cause
