"""Compiling several candidates in one translation unit, wherever that can't change what users get."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.codegen import kernel
from pipeline.compile.candidates import Candidates, Wanted, project_files
from pipeline.errors import CompileError
from pipeline.model.archs import Target
from pipeline.model.op import Candidate
from pipeline.nvcc import host
from pipeline.nvcc.compiler import Built
from pipeline.project import layout
from pipeline.store.inputs import Inputs, Watch
from pipeline.system import events, files
from pipeline.system.files import own_digest
from pipeline.unity import safety, source
from pipeline.unity.batch import Batch, divide
from pipeline.unity.source import Inseparable, Parts


class _Kind(NamedTuple):
    """What candidates must have in common to share a unity build."""

    preamble: str
    targets: tuple[Target, ...]


class UnityBuild:
    def __init__(self, candidates: Candidates) -> None:
        builder = candidates.builder
        self.op = candidates.op
        self.compiler = builder.compiler
        self._candidates = candidates
        self._largest = builder.largest_group
        self._parts: dict[Candidate, Parts] = {}
        self._watch = Watch()

    def plan(self, wanted: Wanted) -> list[Batch]:
        """Batches that depend on nothing but the candidates, largest first."""
        parts = [part for batch in self.plan_whole(wanted) for part in divide(batch, self._largest)]
        return sorted(parts, key=lambda batch: len(batch.members), reverse=True)

    def plan_whole(self, wanted: Wanted) -> list[Batch]:
        """As few batches as can be, for a batch whose size has been chosen already."""
        may_share = self._largest > 1 and len(wanted) > 1
        alone: list[Batch] = []
        alike: defaultdict[_Kind, list[Candidate]] = defaultdict(list)
        for candidate in sorted(wanted, key=lambda candidate: candidate.id):
            targets = wanted[candidate]
            if may_share and self._can_share(candidate):
                alike[_Kind(self._split(candidate).preamble, targets)].append(candidate)
            else:
                alone.append(Batch((candidate,), targets))
        return [Batch(tuple(members), kind.targets) for kind, members in alike.items()] + alone

    def front_end(self, batch: Batch) -> Built:
        """Only parses the batch, so the result has nothing but inputs."""
        if not batch.is_shared:
            return Built(b"", "", self.compiler.front_end(self.args(batch)))
        inputs = self.compiler.front_end(self.args(batch), safety.inspect_stage)
        return Built(b"", "", self._with_sources(inputs))

    def compile(self, batch: Batch, suffix: str = "") -> Built:
        """An object that exports only its members' entry points, with `suffix` added to their names."""
        if not batch.is_shared:
            return self._candidates.compile(batch.members[0], batch.targets, suffix)
        built = self._candidates.run_nvcc(self.args(batch), batch.targets, safety.inspect_stage)
        inputs = self._with_sources(built.inputs)
        safety.check_symbols(host.symbol_table(self.compiler, built.data))
        safety.check_thread_variables(built.data)
        data = self._candidates.privatize([built.data], batch.members, suffix)
        # Each member repeats the file's warnings.
        warnings = re.split(r"(?<=\n\n)", built.printed)
        return Built(data, "".join(dict.fromkeys(warnings)), inputs, built.log, device_code=built.device_code)

    def args(self, batch: Batch) -> list[str]:
        """For nvcc, with a unity build's source written."""
        if not batch.is_shared:
            return self._candidates.nvcc_args(batch.members[0], batch.targets)
        self._write(batch, tagged=False)
        return self._shared_args(batch, tagged=False)

    def key(self, batch: Batch, purpose: str) -> str:
        """Of a unity build and what is done with it."""
        args = self._shared_args(batch, tagged=False)
        return self.compiler.key("split", args, purpose, self._text(batch, tagged=False), own_digest())

    def blame(self, batch: Batch, error: CompileError) -> list[str]:
        """The members that an error is about. One more run finds them all, where bisecting would take several."""
        errors = [line for line in error.output.splitlines() if "error" in line or "undefined" in line]
        if named := source.named_in("\n".join(errors)):
            return named
        self._write(batch, tagged=True)
        try:
            self.compiler.compile(self._shared_args(batch, tagged=True))
        except CompileError as tagged:
            messages = re.split(r"\n\n|\n(?=\S+\(\d+\): )", tagged.output)
            errors = [message for message in messages if "error" in message.partition("\n")[0]]
            return source.named_in("\n".join(errors))
        return []

    def explain_alone(self, members: Sequence[Candidate], reason: str) -> None:
        events.emit(events.Alone(self.op.name, reason))
        for member in members:
            events.emit(events.Detail(f"{self.op.source}: {member} is compiled alone: {reason}"))

    def _can_share(self, candidate: Candidate) -> bool:
        try:
            self._split(candidate)
        except Inseparable as inseparable:
            self.explain_alone([candidate], inseparable.reason)
            return False
        return True

    def _split(self, candidate: Candidate) -> Parts:
        if candidate not in self._parts:
            if self._candidates.is_relocatable:
                raise Inseparable("relocatable device code is linked for each candidate")
            self._parts[candidate] = source.split(self._candidates.source_text(candidate), self.op.source)
        return self._parts[candidate]

    def _text(self, batch: Batch, tagged: bool) -> str:
        return source.join(self.op, {member: self._split(member) for member in batch.members}, tagged)

    def _path(self, batch: Batch, tagged: bool) -> Path:
        name = f"{batch.id}_tagged.cu" if tagged else f"{batch.id}.cu"
        return layout.candidates(self.op.name) / name

    def _write(self, batch: Batch, tagged: bool) -> None:
        files.write_all(layout.candidates(self.op.name), kernel.shared_files())
        files.write(self._path(batch, tagged), self._text(batch, tagged))

    def _shared_args(self, batch: Batch, tagged: bool) -> list[str]:
        folder = self.op.source.parent
        search = [f"-I{folder}"] if kernel.is_template(self.op) else ["-Xcompiler", f'-iquote"{folder}"']
        return self._candidates.unit_args(self._path(batch, tagged), batch.targets, search)

    def _with_sources(self, inputs: Inputs) -> Inputs:
        """The inputs of a batch, with the files that it was made from in place of itself."""
        inputs = self._candidates.origins(inputs)
        added_folder = None if kernel.is_template(self.op) else self.op.source.parent
        safety.check_headers(project_files(inputs), added_folder)
        return inputs | self._watch.inputs([self.op.source]) | self._candidates.template_inputs()
