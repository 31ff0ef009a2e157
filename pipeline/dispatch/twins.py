"""Candidates that compile to the same code, of which only the first need ship."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from pipeline.codegen import kernel
from pipeline.compile.candidates import Candidates
from pipeline.model.archs import Target
from pipeline.model.op import Candidate
from pipeline.model.winner import DispatchEntry
from pipeline.nvcc.compiler import Built
from pipeline.project import layout
from pipeline.system import files, jobs
from pipeline.unity import source

_KERNEL = re.compile(rb"\.entry\s+([\w$]+).*?\n}\n", re.S)
_NAMES = re.compile(rb"_Z\w+|\$L__\w+|__local_depot\d+|\n\s*\.loc\s.*")  # which differ from one unity build to the next


def sharing(
    candidates: Candidates, entries: Sequence[DispatchEntry], objects: Mapping[str, Built]
) -> list[DispatchEntry]:
    """`entries`, each with the symbol of the first that has its code. `objects` have them all, by their paths."""
    kernels = dict(_kernels(objects))
    op = candidates.op
    suspects: defaultdict[str, dict[Candidate, DispatchEntry]] = defaultdict(dict)
    for entry in entries:
        target = entry.target
        if own := kernels.get((entry.candidate.id, target.sm, target.suffix)):
            dtypes = [entry.candidate.variant[axis] for axis in op.dtype_axes]
            suspects[files.key(own, dtypes, target)].setdefault(entry.candidate, entry)
    # Host code may differ too, and a unity build has all of that in one piece.
    alike = [entry for group in suspects.values() if len(group) > 1 for entry in group.values()]
    digests = jobs.parallel(lambda entry: _digest(candidates, entry.candidate, entry.target), alike)
    first: dict[tuple[str, Target], str] = {}
    symbols = {
        (entry.candidate, entry.target): first.setdefault((digest, entry.target), entry.symbol)
        for entry, digest in zip(alike, digests, strict=True)
    }
    return [replace(entry, symbol=symbols.get((entry.candidate, entry.target), entry.symbol)) for entry in entries]


def _kernels(objects: Mapping[str, Built]) -> Iterator[tuple[tuple[str, int, str], str]]:
    """For each candidate's id and architecture, a digest of its kernels' PTX without their names."""
    for path, built in objects.items():
        for ptx in (ptx for code in built.device_code for ptx in code.ptx):
            found: defaultdict[str, list[bytes]] = defaultdict(list)
            for one in _KERNEL.finditer(ptx.text):
                owner = next(iter(source.named_in(one[1].decode())), Path(path).stem)
                found[owner].append(_NAMES.sub(b"", one[0]))
            yield from (((owner, ptx.sm, ptx.suffix), files.key(sorted(texts))) for owner, texts in found.items())


def _digest(candidates: Candidates, candidate: Candidate, target: Target) -> str:
    """Of its object, if it had the same names as any other. Optimising drops the constants that nothing uses."""
    op = candidates.op
    folder = layout.candidates(op.name) / "twins"
    texts = candidates.texts([candidate])
    files.write_all(
        folder, {path: text.replace(kernel.entry(op, candidate), "kp_entry") for path, text in texts.items()}
    )
    own = folder / candidate.id
    path = own / op.source.stem if kernel.is_template(op) else op.source
    args = candidates.unit_args(path, [target], [f"-I{own}", f"-I{op.source.parent}", "-Xcompiler=-O2"])
    return files.key(candidates.run_nvcc(args, [target]).data)
