"""kernels/<op>/tuning/<gpu>.json: the winners that users commit.

Users annotate these files, so a key that we don't know is kept when the file is rewritten.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from pipeline.errors import PipelineError, located
from pipeline.model.argument import Value
from pipeline.model.op import Candidate, Op, Params, Variant, Workload, label
from pipeline.model.winner import Winner
from pipeline.system import events, files

VERSION = 1

Json = dict[str, Any]

_CONFLICT_MARKER = re.compile(r"^(<{7}|>{7})( |$)", re.M)
_INNERMOST_TABLE = re.compile(r"\{\n +([^{}]*?)\n +\}")


class Provenance(msgspec.Struct, frozen=True, omit_defaults=True):
    space: str
    nvcc: str
    driver: str = ""
    compiled_from: str = ""  # see `Fingerprints`. Winners without it count as stale
    lacked_memory: bool = False  # some candidate could not be timed, so the search is not over

    def changes(self, now: "Provenance") -> list[str]:
        """As users know them. The driver is left out, since a machine that only builds may have none."""
        differs = {
            "the kernel" if self.compiled_from else "perhaps the kernel": self.compiled_from != now.compiled_from,
            "[tune]": self.space != now.space,
            "nvcc": self.nvcc != now.nvcc,
        }
        return [name for name in differs if differs[name]]


class Tuned(Struct, frozen=True):
    """The result of one variant's search."""

    variant: Variant
    provenance: Provenance
    winners: Sequence[Winner]


class TuningFile(Struct, frozen=True):
    path: Path
    gpu: str
    sm: int
    variants: Sequence[Tuned]

    def matching(self, variants: Iterable[Variant]) -> Iterator[Tuned]:
        """Each is given the op's own variant, whose axes may be in another order than the file's."""
        known = {frozenset(tuned.variant.items()): tuned for tuned in self.variants}
        for variant in variants:
            if tuned := known.get(frozenset(variant.items())):
                yield msgspec.structs.replace(tuned, variant=variant)


# Version 1 of the format.
class _Row(Struct, frozen=True):
    workload: Json
    params: Params
    time_ms: float
    default_ms: float


class _Section(Struct, frozen=True, rename={"provenance": "conditions"}):
    variant: Variant
    provenance: Provenance
    winners: tuple[_Row, ...]


class _Document(Struct, frozen=True):
    version: int
    gpu: str
    compute_capability: int
    variants: tuple[_Section, ...] = ()


def paths(op: Op) -> list[Path]:
    found = (op.folder / "tuning").glob("*.json")
    return sorted(path for path in found if not files.is_hidden(path))


def path_for(op: Op, gpu: str) -> Path:
    """The file that already has this GPU, whatever it is called, or else a new one."""
    for path in paths(op):
        if read(path).gpu == gpu:
            return path
    slug = re.sub(r"[^a-z0-9]+", "-", gpu.lower()).strip("-")
    return op.folder / "tuning" / f"{slug}.json"


def read(path: Path) -> TuningFile:
    document = msgspec.convert(_load(path), _Document)
    variants = []
    for section in document.variants:
        winners = [_winner(document, section, row) for row in section.winners]
        variants.append(Tuned(section.variant, section.provenance, winners))
    return TuningFile(path, document.gpu, document.compute_capability, variants)


def update(path: Path, gpu: str, sm: int, tuned: Tuned) -> None:
    """Replaces one variant's results."""
    document: Json = _load(path) if path.exists() else {"version": VERSION, "gpu": gpu}
    if document["gpu"] != gpu:
        raise PipelineError(f"{path} holds the results of {document['gpu']}, not of {gpu}; rename it")
    rows = tuple(_row(winner) for winner in tuned.winners)
    section = msgspec.to_builtins(_Section(tuned.variant, tuned.provenance, rows))
    others = []
    for old in document.get("variants", []):
        if old["variant"] == tuned.variant:
            _keep_users_keys(path, old, section)
        else:
            others.append(old)
    sections = sorted([*others, section], key=lambda section: label(section["variant"]))
    document |= {"version": VERSION, "compute_capability": sm, "variants": sections}
    files.write(path, _formatted(document))


def _load(path: Path) -> Json:
    """The file as it is, once it is known to be valid."""
    with located(path):
        text = files.read_source(path)
        if _CONFLICT_MARKER.search(text):
            raise PipelineError("it has a merge conflict; resolve it, or delete the file and tune again")
        try:
            document: Json = json.loads(text)
            version = document.get("version") if isinstance(document, dict) else None
            if isinstance(version, int) and version > VERSION:
                raise PipelineError(f"its format, version {version}, is newer than ours; upgrade kernel-pipeline")
            msgspec.convert(document, _Document)
        except (ValueError, msgspec.ValidationError) as error:
            raise PipelineError(f"not a tuning file: {error}") from None
        return document


def _winner(document: _Document, section: _Section, row: _Row) -> Winner:
    table = dict(row.workload)
    absent = table.pop("absent", ())
    values: dict[str, Value] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in table.items()
    }
    candidate = Candidate(section.variant, row.params)
    workload = Workload(values, tuple(absent) if isinstance(absent, list) else ())
    return Winner(document.gpu, candidate, workload, document.compute_capability, row.time_ms, row.default_ms)


def _row(winner: Winner) -> _Row:
    return _Row(winner.workload.table, winner.candidate.params, _rounded(winner.ms), _rounded(winner.default_ms))


def _rounded(ms: float) -> float:
    return float(f"{ms:.4g}")


def _keep_users_keys(path: Path, old: Json, new: Json) -> None:
    """From a variant's `old` section to its `new` one. A winner's go to the new winner of the same workload."""
    new |= _users_keys(old, _Section)
    new["conditions"] |= _users_keys(old["conditions"], Provenance)
    new["conditions"].pop("code", None)  # a digest that version 1 allows, and that would be wrong for the new winners
    for old_row in old["winners"]:
        added = _users_keys(old_row, _Row)
        heirs = [row for row in new["winners"] if row["workload"] == old_row["workload"]]
        if heirs:
            heirs[0].update(added)
        elif added:
            workload = label(old_row["workload"])
            text = json.dumps(added, ensure_ascii=False)
            events.emit(events.Warn(f"{path}: {workload} is no longer timed, so its row has gone, with your {text}"))


def _users_keys(table: Json, ours: type[Struct]) -> Json:
    return {name: value for name, value in table.items() if name not in ours.__struct_encode_fields__}


def _formatted(document: Json) -> str:
    """Each innermost table goes on one line, so that a changed winner is a changed line."""

    def on_one_line(table: re.Match[str]) -> str:
        return "{" + re.sub(r"\n +", " ", table[1]) + "}"

    text = json.dumps(document, indent=2, ensure_ascii=False)
    return _INNERMOST_TABLE.sub(on_one_line, text) + "\n"
