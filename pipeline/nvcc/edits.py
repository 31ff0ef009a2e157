"""Guessing whether an edit has changed a file's device code. A wrong guess costs only time.

cicc's .gpu file lists the device code that a file uses, with the line that each piece came from.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

_MARKER = re.compile(rb'\n# (?P<number>\d+) "(?P<path>[^"\n]*)".*')
_ENDS_STATEMENT = (b";", b"{", b"}")

# These reach device code without a line of their own in it.
_DECLARES_CONSTANT = re.compile(
    rb"\b(?:constexpr|using|typedef|enum)\b|#pragma|(?:^|\bstatic\s+)const\b[^(]*=|\(\((?:global|launch_bounds)\b"
)
_ADDS_DEVICE_CODE = re.compile(rb"\(\((?:global|constant)\)\)|<<<|\btemplate\s*(?:\w|<\s*>)")
_TEMPLATE_USE = re.compile(rb"(?<![\w:])(?!std::|template\b|\w+_cast\b)[\w:]+<(?!<)[^;]*?>")


class _Line(NamedTuple):
    number: int
    text: bytes


def reaches_device(old: bytes, new: bytes, used: bytes) -> bool:
    """`old` and `new` are preprocessed, and `used` is the .gpu file of `old`."""
    used_lines = {(os.path.basename(found["path"]), int(found["number"])) for found in _MARKER.finditer(used)}
    before, after = _by_file(old), _by_file(new)
    for name in before.keys() | after.keys():
        if [text for _, text in before[name]] != [text for _, text in after[name]]:
            numbers = {number for file, number in used_lines if file == name}
            if _reaches_device(_lines(before[name]), _lines(after[name]), numbers):
                return True
    return False


def _reaches_device(old: Sequence[_Line], new: Sequence[_Line], used: set[int]) -> bool:
    matcher = SequenceMatcher(None, [line.text for line in old], [line.text for line in new])
    for change, start, end, new_start, new_end in matcher.get_opcodes():
        if change == "equal":
            continue
        # Back to the statement's start, and on to its end.
        back = next(n for n in range(start + 1) if n == start or old[start - n - 1].text.endswith(_ENDS_STATEMENT))
        tail = old[end:] if back or (end > start and not old[end - 1].text.endswith(_ENDS_STATEMENT)) else []
        on = next((n + 1 for n, line in enumerate(tail) if line.text.endswith(_ENDS_STATEMENT)), 0)
        removed = old[start - back : end + on]
        old_text = b"\n".join(line.text for line in removed)
        new_text = b"\n".join(line.text for line in new[max(new_start - back, 0) : new_end + on])
        if _TEMPLATE_USE.findall(old_text) != _TEMPLATE_USE.findall(new_text) or _DECLARES_CONSTANT.search(old_text):
            return True
        if len(_ADDS_DEVICE_CODE.findall(old_text)) != len(_ADDS_DEVICE_CODE.findall(new_text)):
            return True
        if any(line.number in used for line in removed or _around(old, start)):
            return True
    return False


def _around(lines: Sequence[_Line], position: int) -> Sequence[_Line]:
    """The neighbours of new lines, unless those come after the end of a definition."""
    previous = lines[position - 1].text if position else b";"
    is_outside = not previous[:1].isspace() and previous.endswith((b"}", b";"))
    return [] if is_outside else lines[position - 1 : position + 1]


def _by_file(preprocessed: bytes) -> defaultdict[bytes, list[_Line]]:
    """Each run of lines between two markers, by its file's name. The folder may have moved."""
    found = defaultdict(list)
    parts = _MARKER.split(b"\n" + preprocessed)
    for number, path, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        found[os.path.basename(path)].append(_Line(int(number), text[1:]))
    return found


def _lines(runs: Sequence[_Line]) -> list[_Line]:
    lines = (
        _Line(number, text.rstrip()) for run in runs for number, text in enumerate(run.text.split(b"\n"), run.number)
    )
    return [line for line in lines if line.text]
