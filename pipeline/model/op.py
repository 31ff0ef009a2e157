"""An op, its variants and its workloads."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from pipeline.model import shapes, sizes
from pipeline.model.archs import Target
from pipeline.model.argument import Argument, Kind, Value
from pipeline.model.dtypes import DTYPES
from pipeline.model.schema import Schema
from pipeline.model.shapes import ANY, Family, Shape, Solution, declared_name
from pipeline.model.size_rules import ANY_SIZE, Requirement, SizeRule
from pipeline.system import files

Choice = bool | int | float | str  # a value that an axis or a param can take
Axes = dict[str, tuple[Choice, ...]]  # the values of each axis
Variant = dict[str, Choice]  # a value for each axis
Params = dict[str, Choice]  # a value for each param

ID_LENGTH = 12  # of a candidate's id, in hexadecimal digits
ITEMSIZE = "itemsize"  # in a condition on a tensor's alignment, the bytes of its elements
LARGE = 2**31  # elements, from which an int can't index a tensor
USUAL_SIZE = 3  # of a "_", in a workload that doesn't say

_NUMBER_DTYPES = {Kind.INT: "int64", Kind.FLOAT: "float64", Kind.BOOL: "bool"}


def dtype_axes(axes: Axes, schema: Schema) -> list[str]:
    """Any other axis is a dimension, or an int, bool or str argument."""
    strings = [argument.name for argument in schema.arguments if argument.kind == Kind.STR]
    return [axis for axis, values in axes.items() if isinstance(values[0], str) and axis not in strings]


def label(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


class Excluded(NamedTuple):
    """A variant that is not built."""

    variant: Variant
    reason: str


class Alias(NamedTuple):
    """Two tensors that may be the same view."""

    written: str
    read: str


class Candidate(Struct, frozen=True):
    """One way to compile one variant."""

    variant: Variant
    params: Params

    def __str__(self) -> str:
        return label(self.variant | self.params) or "the only candidate"

    def __hash__(self) -> int:
        return hash((frozenset(self.variant.items()), frozenset(self.params.items())))

    @property
    def id(self) -> str:
        return files.key(sorted(self.variant.items()), sorted(self.params.items()))[:ID_LENGTH]


class Workload(Struct, frozen=True):
    """Dimensions and scalar arguments for one call."""

    values: dict[str, Value]
    absent: tuple[str, ...] = ()
    dtypes: dict[str, str] = {}  # by axis, for one that is meant for some variants only

    def __str__(self) -> str:
        return label(self.table) or "the only workload"

    @property
    def table(self) -> dict[str, object]:
        """The workload as op.toml would have it."""
        table: dict[str, object] = {}
        for name, value in self.values.items():
            table[name] = list(value) if isinstance(value, tuple) else value
        if self.absent:
            table["absent"] = list(self.absent)
        return table


class Tolerance(Struct, frozen=True):
    """As it is declared. None leaves a bound to a wider declaration, or to the default."""

    rtol: float | None = None
    atol: float | None = None


class DefaultEntry(Struct, frozen=True):
    """A table of `tune.default`."""

    params: Params
    when: str = ""


class Tuning(Struct, frozen=True):
    """An op's [tune] table, validated."""

    params: dict[str, tuple[Choice, ...]]
    restrictions: tuple[str, ...]  # those that name no size
    defaults: tuple[DefaultEntry, ...]
    workloads: tuple[Workload, ...]
    budget: int
    timeout: float
    tolerate: tuple[str, ...]
    size_restrictions: tuple[str, ...] = ()
    size_names: tuple[str, ...] = ()  # the dimensions and arguments that those and the `when`s use

    def tolerates(self, status: str) -> bool:
        """Whoever expects wrong answers has nothing against a hazard."""
        return status in self.tolerate or (status == "hazard" and "wrong" in self.tolerate)


class Op(Struct, frozen=True):
    """An op.toml, validated. A method that takes a tensor's name also takes an element's, such as `grads[2]`."""

    schema: Schema
    folder: Path
    source: Path
    shapes: dict[str, Shape]
    dtypes: dict[str, str]  # for every tensor, a dtype or an axis
    strided: tuple[str, ...]
    axes: Axes
    variants: tuple[Variant, ...]
    excluded: tuple[Excluded, ...]
    targets: tuple[Target, ...]
    nvcc_flags: tuple[str, ...]
    checks: tuple[Workload, ...]
    rtol: float | None
    atol: float | None
    no_emulator: dict[str, str]  # reasons, by the names of those of `targets` that it must not run
    no_race_check: str | None
    tuning: Tuning
    strict: bool = True  # library.toml's
    waive: dict[str, str] = {}  # reasons, by the name of a hazard or a gap
    tolerances: dict[str, Tolerance] = {}  # by tensor or dtype. They win over `rtol` and `atol`
    aligned: dict[str, int] = {}  # by tensor, the bytes that divide its address and all its strides but the last
    aligned_when: dict[str, Requirement] = {}  # for those of `aligned` that need it only at some sizes
    strides_like: dict[str, str] = {}  # for a result, the argument whose order of dimensions it has in memory
    any_strides: tuple[str, ...] = ()  # those of `strided` whose last stride is free too
    buckets: tuple[str, ...] = ()  # the axes whose values are upper bounds
    requires: tuple[Requirement, ...] = ()
    only_if: dict[str, str] = {}  # for an optional result, the argument that must be true or present
    solutions: tuple[Solution, ...] = ()
    families: tuple[Family, ...] = ()
    may_alias: tuple[Alias, ...] = ()
    large: bool = False  # whether a tensor may have, or span, LARGE elements or more

    @property
    def name(self) -> str:
        return self.schema.name

    @property
    def file(self) -> Path:
        return self.folder / "op.toml"

    @property
    def reference(self) -> Path:
        return self.folder / "reference.py"

    @property
    def dimensions(self) -> list[str]:
        """Every name that a size uses, `int` arguments included."""
        names = [name for tensor in self.schema.tensors for name in self.shapes[tensor.name].names]
        return list(dict.fromkeys(names))

    @property
    def per_element(self) -> list[str]:
        """The dimensions that have a value for each element of a list."""
        return [name for family in self.families for name in family.dimensions]

    @property
    def written(self) -> list[str]:
        """The results, and the arguments that it changes."""
        return [parameter.name for parameter in self.schema.parameters if parameter.is_written]

    @property
    def skips_empty_calls(self) -> bool:
        """Whether there is nothing to do if every tensor that it writes is empty."""
        return bool(self.written) and not self.schema.numbers

    @property
    def emulated_targets(self) -> list[Target]:
        return sorted(target for target in self.targets if str(target) not in self.no_emulator)

    @property
    def why_not_emulated(self) -> str:
        """Empty if the emulator may run some of its code."""
        return "" if self.emulated_targets else "; ".join(dict.fromkeys(self.no_emulator.values()))

    @property
    def dtype_axes(self) -> list[str]:
        return dtype_axes(self.axes, self.schema)

    @property
    def kernel_parameters(self) -> list[Argument]:
        """An axis is a constant instead. A bucket's is only a bound, so the method needs its argument too."""
        return [one for one in self.schema.parameters if one.name not in self.axes or one.name in self.buckets]

    def parameter(self, name: str) -> Argument:
        found = self.schema.find(declared_name(name))
        assert found
        return found

    def parameter_kind(self, name: str) -> Kind | None:
        found = self.schema.find(name)
        return found.kind if found else None

    def family(self, name: str) -> Family:
        """Of a list of tensors, or of one of `per_element`."""
        return next(family for family in self.families if name in (*family.lists, *family.dimensions))

    def is_strided(self, tensor: str) -> bool:
        return declared_name(tensor) in self.strided

    def alignment(self, tensor: str, workload: Workload, variant: Variant) -> int:
        name = declared_name(tensor)
        if condition := self.aligned_when.get(name):
            itemsize = DTYPES[self.dtype(tensor, variant)].bytes
            if condition.is_broken({ITEMSIZE: itemsize} | self.values(workload)):
                return 1
        return self.aligned.get(name, 1)

    def dtype(self, tensor: str, variant: Variant) -> str:
        """A result that is a number counts as a tensor with no dimensions."""
        if declared_name(tensor) not in self.dtypes:
            return _NUMBER_DTYPES[self.parameter(tensor).kind]
        dtype_or_axis = self.dtypes[declared_name(tensor)]
        return str(variant.get(dtype_or_axis, dtype_or_axis))

    def shape(self, tensor: str, workload: Workload) -> tuple[int, ...]:
        shape = self.shapes.get(declared_name(tensor), Shape(()))
        values = self.values(workload)
        return tuple(sizes.evaluate(size, values, shapes.index_in_list(tensor)) for size in shape.sizes)

    def values(self, workload: Workload) -> dict[str, Value]:
        """The workload's, with a tuple for each list of tensors and for each of their dimensions."""
        values = dict(workload.values)
        for family in self.families:
            length = family.length(workload.values)
            for name in family.dimensions:
                if isinstance(size := values.get(name), int):
                    values[name] = (size,) * length
            for name in family.lists:
                if name not in workload.absent:
                    values[name] = tuple(range(length))
        return values

    def elements(self, tensor: Argument, workload: Workload) -> list[str]:
        """The names of the tensors that a parameter stands for in this call."""
        if tensor.name in workload.absent:
            return []
        if not tensor.is_list:
            return [tensor.name]
        length = self.family(tensor.name).length(workload.values)
        return [shapes.element_name(tensor.name, index) for index in range(length)]

    def tensors(self, workload: Workload) -> list[str]:
        """All that this call has."""
        return [name for tensor in self.schema.tensors for name in self.elements(tensor, workload)]

    def fits(self, workload: Workload, variant: Variant) -> bool:
        """Whether the library would give this call to this variant, as far as the workload says."""
        bounds: dict[str, Value] = {}
        for axis in self.buckets:
            if isinstance(size := workload.values.get(axis), int):
                bounds[axis] = next((bound for bound in self.axes[axis] if size <= int(bound)), None)
        given = workload.values | workload.dtypes | bounds
        return all(given[axis] == value for axis, value in variant.items() if axis in given)

    def fitting(self, workloads: tuple[Workload, ...], variant: Variant) -> list[Workload]:
        """The workloads that agree with `variant`, with its axes and the schema's defaults filled in."""
        return [self._completed(workload, variant) for workload in workloads if self.fits(workload, variant)]

    def calling(self, workloads: tuple[Workload, ...], variant: Variant, rule: SizeRule = ANY_SIZE) -> list[Workload]:
        """As `fitting`, less those for which the library calls no kernel, or none that has this `rule`."""
        busy = [workload for workload in self.fitting(workloads, variant) if not self.writes_nothing(workload)]
        return [workload for workload in busy if rule.allows(self.values(workload))]

    def writes_nothing(self, workload: Workload) -> bool:
        written = [name for name in self.tensors(workload) if self.parameter(name).is_written]
        return self.skips_empty_calls and all(0 in self.shape(name, workload) for name in written)

    def _completed(self, workload: Workload, variant: Variant) -> Workload:
        values: dict[str, Value] = {}
        for argument in self.schema.arguments:
            if argument.has_default and not argument.is_tensor:
                values[argument.name] = argument.default
        for axis, choice in variant.items():
            if not isinstance(choice, str) or self.schema.find(axis):
                values[axis] = choice
        if any(ANY in shape.sizes for shape in self.shapes.values()):
            values[ANY] = USUAL_SIZE
        values.update(workload.values)
        present = {name: value for name, value in values.items() if value is not None and name not in workload.absent}
        completed = Workload(dict(present), workload.absent)
        unwanted = [result for result, switch in self.only_if.items() if not self._is_on(switch, completed)]
        return replace(completed, absent=(*workload.absent, *unwanted))

    def _is_on(self, switch: str, workload: Workload) -> bool:
        if self.parameter(switch).is_tensor:
            return switch not in workload.absent
        return workload.values.get(switch, False) is not False


class DisabledOp(Struct, frozen=True):
    """Only the schema of a disabled op is validated, so that an unfinished one can be set aside."""

    schema: Schema
    folder: Path
    reason: str

    @property
    def name(self) -> str:
        return self.schema.name
