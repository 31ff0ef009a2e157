"""Reading op.toml's [shapes], `only_if` and `requires`: how a call's sizes follow from its arguments."""

from collections.abc import Collection, Mapping, Sequence
from itertools import count, takewhile

from msgspec.structs import replace

from pipeline.errors import PipelineError, located, require_known
from pipeline.model import shapes, size_rules, sizes
from pipeline.model.argument import Argument, Kind
from pipeline.model.names import check_name
from pipeline.model.schema import Schema
from pipeline.model.shapes import ANY, Shape
from pipeline.model.size_rules import Requirement
from pipeline.model.sizes import OfList

Entries = Mapping[str, Sequence[str | int]]


def with_fixed_lists(schema: Schema, entries: Entries) -> Schema:
    """A `Tensor[] out` that has the shapes out_0, out_1 and so on is that many results."""
    results = []
    for result in schema.results:
        numbered = (f"{result.name}_{index}" for index in count())
        parts = list(takewhile(lambda name: name in entries and not schema.find(name), numbered))
        if result.is_list and parts and not result.optional:
            results += [Argument(name, result.element, is_result=True, part_of=result.name) for name in parts]
        else:
            results.append(result)
    return replace(schema, results=tuple(results))


class Sizing:
    def __init__(self, schema: Schema, entries: Entries, axes: Collection[str], only_if: Mapping[str, str]) -> None:
        self._schema = schema
        self.shapes = {tensor.name: _shape(tensor, entries) for tensor in schema.tensors}
        self.families = shapes.find_families(schema, self.shapes, axes)
        self.per_element = {name for family in self.families for name in family.dimensions}

        # The names that every call gives a value to.
        self.known = {one.name for one in schema.arguments if one.is_one(Kind.INT) and not one.optional}
        lists = {one.name for one in schema.arguments if one.is_list and not one.optional}
        solved = self.known | lists
        required = [tensor.name for tensor in schema.inputs if not tensor.optional]
        self.solutions = shapes.solve(self.shapes, required, solved)
        self.known = solved - lists
        # And those that a call gives if it has an optional tensor.
        self._known_with: dict[str, set[str]] = {}
        for tensor in schema.inputs:
            if tensor.optional:
                self._known_with[tensor.name] = set(solved)
                self.solutions += shapes.solve(self.shapes, [tensor.name], self._known_with[tensor.name])

        with located("only_if"):
            self.only_if = self._implied_only_if() | self._checked_only_if(only_if)
        for tensor in schema.tensors:
            with located(f"shapes.{tensor.name}"):
                self._check_shape(tensor)

    @property
    def dimensions(self) -> set[str]:
        return {name for shape in self.shapes.values() for name in shape.names}

    @property
    def testable(self) -> set[str]:
        """The names that a condition on a call may use."""
        arguments = [one.name for one in self._schema.arguments if one.kind in (Kind.INT, Kind.BOOL) or one.is_list]
        return {*self.dimensions, *arguments}

    def requirement(self, text: str) -> Requirement:
        requirement = size_rules.parse_requirement(text)
        numbers = [one.name for one in self._schema.arguments if one.is_one(Kind.INT, Kind.BOOL)]
        names = sizes.names(requirement.test)
        with located(f"'{requirement.text}'"):
            for name in names:
                if self._schema.find(name) and name not in numbers:
                    raise PipelineError(f"'{name}' is not a dimension, an int or a bool; test it with KP_CHECK")
            require_known("name", names, sorted({*self.dimensions, *numbers}))
            for use in sizes.lists(requirement.test):
                self._check_list(use)
            if sum(1 for family in self.families if set(family.dimensions) & set(names)) > 1:
                raise PipelineError("it names dimensions of lists that are not matched element by element")
        return requirement

    def _implied_only_if(self) -> dict[str, str]:
        """An optional result can't be there without the one optional tensor that gives its sizes."""
        found = {}
        for result in self._schema.results:
            if not result.optional:
                continue
            missing = set(self.shapes[result.name].names) - self.known
            givers = [tensor for tensor, known in self._known_with.items() if missing <= known]
            if missing and len(givers) == 1:
                found[result.name] = givers[0]
        return found

    def _checked_only_if(self, only_if: Mapping[str, str]) -> dict[str, str]:
        switches = [one.name for one in self._schema.arguments if one.optional or one.is_one(Kind.BOOL)]
        require_known("optional result", only_if, [result.name for result in self._schema.results if result.optional])
        require_known("bool or optional argument", only_if.values(), switches)
        return dict(only_if)

    def _check_shape(self, tensor: Argument) -> None:
        """Every call that has this tensor must give a value to each name in its shape."""
        shape = self.shapes[tensor.name]
        known = self._known_with.get(self.only_if.get(tensor.name, tensor.name), self.known)
        if tensor.is_allocated and ANY in shape.sizes:
            raise PipelineError(f"a result has to be allocated, so its size can't be '{ANY}'")
        for name in shape.names:
            parameter = self._schema.find(name)
            if not parameter:
                check_name(name)
            elif parameter.optional or parameter.is_result or not parameter.is_one(Kind.INT):
                raise PipelineError(f"'{name}' is not a dimension or a required int argument")
            if name not in known:
                raise _unknowable(name)
        for use in shape.lists:
            parameter = self._check_list(use)
            if parameter.optional if parameter else use.name not in known:
                raise PipelineError(f"a call need not have '{use.name}', so no size can depend on it")
        if tensor.is_list and tensor.is_allocated and not self.per_element & set(shape.names):
            raise PipelineError(
                "its length is unknown: let it share a dimension with a list that is an argument, "
                f"or give each of its tensors a shape, as {tensor.name}_0, {tensor.name}_1 and so on"
            )

    def _check_list(self, use: OfList) -> Argument | None:
        """Returns the argument that it reads, or None for the sum of a dimension."""
        if use.what == "sum" and use.name in self.per_element:
            return None
        argument = self._schema.find(use.name)
        is_list = bool(argument and argument.is_list and not argument.is_allocated)
        if not (argument and is_list and (use.what == "len" or argument.kind == Kind.INT)):
            wanted = "a list" if use.what == "len" else "an int[]"
            other = ", nor a dimension that only lists of tensors have" if use.what == "sum" else ""
            raise PipelineError(f"in {sizes.text(use)}, '{use.name}' is not {wanted} argument{other}")
        return argument


def _shape(tensor: Argument, entries: Entries) -> Shape:
    if tensor.name not in entries:
        raise PipelineError(f"shapes: the tensor '{tensor.name}' has no shape")
    with located(f"shapes.{tensor.name}"):
        return shapes.parse(entries[tensor.name])


def _unknowable(name: str) -> PipelineError:
    return PipelineError(
        f"'{name}' must stand bare in the shape of a required input, or be an int argument, "
        f"or be the one unknown in an input's size that has only + - and *, such as {name} + 1"
    )
