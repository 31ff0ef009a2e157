"""The calls that the library can give to one candidate, and how to get from one to its neighbours."""

import json
import math
import random
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product

from msgspec import Struct

from pipeline.errors import PipelineError
from pipeline.model import sizes, workloads
from pipeline.model.argument import Argument, Kind, Value
from pipeline.model.op import Candidate, Op, Variant, Workload
from pipeline.model.shapes import ANY
from pipeline.model.size_rules import SizeRule
from pipeline.model.space import Default

_LONGEST_LIST = 257  # of tensors
_MOST_COMBINATIONS = 32  # of switches
_FIRST_VALUES: dict[Kind, Value] = {Kind.INT: 2, Kind.FLOAT: 0.5, Kind.BOOL: True}  # for one that no check has
_USUAL_SIZE = 3


class Role(Struct, frozen=True):
    """What a candidate that ships is to the library."""

    op: Op
    candidate: Candidate
    rule: SizeRule  # its restrictions
    defaults: Sequence[Default]  # of its variant
    may_win: bool

    def is_default_for(self, call: Workload) -> bool:
        """Then no other candidate takes over if it can't launch."""
        return self._default_for(call) == self.candidate

    def serves(self, call: Workload) -> bool:
        """A winner may get any call that its restrictions allow: which are nearest to it changes with each tuning."""
        if not self.may_win:
            return self.is_default_for(call)
        return self.rule.allows(self.op.values(call)) and self._default_for(call) is not None

    def _default_for(self, call: Workload) -> Candidate | None:
        values = self.op.values(call)
        return next((default.candidate for default in self.defaults if default.rule.allows(values)), None)


class Calls:
    """Each is a workload that has been completed for the variant."""

    def __init__(self, op: Op, variant: Variant, serves: Callable[[Workload], bool]) -> None:
        self.op = op
        self._variant = variant
        self._serves = serves
        self._given = op.calling(op.checks, variant)
        self._lengths = [family.lists[0] for family in op.families if not family.fixed]
        self._elements: dict[str, int | None] = {}
        self._logarithms: dict[int, tuple[Workload, dict[str, float]]] = {}
        # An int that shapes nothing may be a mode or an axis, so it counts only if `requires` says what it may be.
        required = [name for requirement in op.requires for name in requirement.names]
        names = [*op.dimensions, ANY, *(name for name in required if op.parameter_kind(name) == Kind.INT)]
        self._names = [name for name in dict.fromkeys(names) if name not in op.axes or name in op.buckets]
        self._per_element = op.per_element
        self._sizing_arguments = [name for name in op.dimensions if op.schema.find(name)]

    def dimensions(self, call: Workload) -> list[str]:
        given = [name for name in self._names if call.values.get(name, ()) != ()]
        return [name for name in given if name in self._per_element or type(call.values[name]) is int] + self._lengths

    def size(self, call: Workload, name: str) -> int:
        """A list's last element stands for it."""
        if name in self._lengths:
            return self.op.family(name).length(call.values)
        return sizes.value_of(name, call.values, element=-1)

    def logarithms(self, call: Workload) -> dict[str, float]:
        """Of its sizes."""
        if id(call) not in self._logarithms:
            found = {name: math.log(max(1, self.size(call, name))) for name in self.dimensions(call)}
            self._logarithms[id(call)] = call, found  # holding the call keeps its id from being used again
        return self._logarithms[id(call)][1]

    def timed(self) -> list[Workload]:
        return self.op.calling(self.op.tuning.workloads, self._variant)

    def resized(self, call: Workload, name: str, size: int) -> Workload:
        values = dict(call.values)
        if name in self._lengths:
            family = self.op.family(name)
            values = {key: value for key, value in values.items() if key not in family.lists}
            values |= {key: self.size(call, key) for key in family.dimensions if values.get(key)}
        earlier = values.get(name)
        values[name] = (*earlier[:-1], size) if isinstance(earlier, tuple) else size
        return Workload(values, call.absent)

    def largest_tensor(self, call: Workload) -> int | None:
        """In elements. None if the library would refuse the call, or give it to no kernel or to another candidate."""
        key = repr(call)
        if key not in self._elements:
            self._elements[key] = self._largest_tensor(call)
        return self._elements[key]

    def accepts(self, call: Workload) -> bool:
        return self.largest_tensor(call) is not None

    def grown(self, call: Workload, name: str, step: int, elements: int) -> int:
        """The largest size, in `step`s from the call's own, that is accepted with each tensor within `elements`."""
        start = self.size(call, name)

        def is_too_large(size: int) -> bool:
            return (self.largest_tensor(self.resized(call, name, size)) or math.inf) > elements

        larger = range(start + step, elements + 1, step)
        return start + step * bisect_left(larger, True, key=is_too_large)

    def constants(self) -> list[int]:
        """Those that op.toml's conditions name."""
        op = self.op
        texts = [*(one.text for one in op.requires), *op.tuning.size_restrictions]
        texts += [default.when for default in op.tuning.defaults]
        bounds = [int(bound) for axis in op.buckets for bound in op.axes[axis]]
        return sorted({*bounds, *(int(number) for text in texts for number in re.findall(r"\b\d+\b", text))} - {0})

    def switched(self, call: Workload) -> Iterator[Workload]:
        """With each optional argument absent and present, and each bool both ways. In every combination, if few."""
        switches = [settings for argument in self.op.schema.arguments if len(settings := self._settings(argument)) > 1]
        if math.prod(map(len, switches)) <= _MOST_COMBINATIONS:
            combinations: Iterable[Iterable[Mapping[str, Value]]] = product(*switches)
        else:
            rng = random.Random(0)
            alone = [[setting] for settings in switches for setting in settings]
            extremes = [[settings[end] for settings in switches] for end in (0, -1)]
            combinations = [*alone, *extremes, *(map(rng.choice, switches) for _ in range(_MOST_COMBINATIONS // 2))]
        for combination in combinations:
            yield self._with(call, {name: value for setting in combination for name, value in setting.items()})

    def as_check(self, call: Workload) -> str:
        """As op.toml would have it."""
        table = call.table | {"absent": [name for name in call.absent if name not in self.op.only_if]}
        entries = [f"{name} = {json.dumps(value)}" for name, value in table.items() if value != [] or name != "absent"]
        return f"{{ {', '.join(entries)} }}"

    def _settings(self, argument: Argument) -> list[dict[str, Value]]:
        """None stands for absent, and True for a tensor that is present."""
        name = argument.name
        if name in self.op.axes:
            return []
        present: list[Value] = []
        if argument.is_tensor:
            present = [True]
        elif argument.kind == Kind.BOOL and not argument.is_list:
            present = [False, True]
        elif argument.optional:
            guess = None if argument.is_list else _FIRST_VALUES.get(argument.kind)
            known: list[Value] = [*(check.values.get(name) for check in self._given), guess]
            present += [value for value in known if value is not None][:1]
        return [{name: value} for value in [*[None] * argument.optional, *present]]

    def _with(self, call: Workload, settings: Mapping[str, Value]) -> Workload:
        op = self.op
        values = call.values | {name: value for name, value in settings.items() if not op.parameter(name).is_tensor}
        kept = [name for name in call.absent if name not in settings and name not in op.only_if]
        absent = sorted([*kept, *(name for name, value in settings.items() if value is None)])
        (switched,) = op.fitting((Workload(values, tuple(absent)),), self._variant)
        present = [tensor.name for tensor in op.schema.tensors if tensor.name not in switched.absent]
        lacking = [name for tensor in present for name in op.shapes[tensor].names if name not in switched.values]
        known = {name: value for check in self._given for name, value in check.values.items()}
        filled = {name: known.get(name, _USUAL_SIZE) for name in lacking if name not in absent}
        return Workload(switched.values | filled, switched.absent)

    def _largest_tensor(self, call: Workload) -> int | None:
        op = self.op
        try:
            if any(self.size(call, name) > _LONGEST_LIST for name in self._lengths):
                return None
            # The library may have to divide by such an argument, to learn another size.
            if any(call.values.get(name) == 0 for name in self._sizing_arguments):
                return None
            if not (op.fits(call, self._variant) and self._serves(call)):
                return None
            workloads.require_accepted(op, call, self._variant)
            counts = [math.prod(op.shape(name, call)) for name in op.tensors(call)]
            return None if op.writes_nothing(call) else max([1, *counts])
        except (PipelineError, KeyError):  # a size is negative, or has gone with an optional argument
            return None
