"""How a package describes an op to the files that ship with it. All of them need only the standard library."""

from collections.abc import Sequence
from typing import Any, NamedTuple

TENSOR = "Tensor"
DTYPE = "ScalarType"
KINDS = (TENSOR, "int", "float", "bool", "str", DTYPE)  # in the order of kp::Kind

Values = dict[str, Any]  # of an op's arguments, and later of its results, by name


class Parameter(NamedTuple):
    """An argument, a dtype that is passed by keyword, or a result."""

    name: str
    kind: str  # of each item, for a list
    is_list: bool = False
    length: int = 0  # if that is fixed
    optional: bool = False
    written: bool = False
    result: bool = False
    is_keyword: bool = False  # a dtype that the schema lacks
    allocated: bool = False  # a result, or an argument that we make if it is None
    only_if: str = ""  # the argument without which this result is None
    alignment: int = 1  # in bytes
    strides_like: str = ""  # the argument whose order of dimensions it has in memory
    dtype: str = ""  # or an axis
    bytes_are: str = ""  # the packed dtype that NumPy's uint8 stands for
    sizes: tuple[str, ...] = ()  # Python expressions
    flattened: str = ""  # the name of its first size, if that is the product of any number of dimensions
    counted_by: str = ""  # for a list that we allocate, a dimension that has a value for each element

    def items(self, value: Any) -> Sequence[Any]:
        """Of a list. Any other value is its own only item."""
        if value is None:
            return ()
        return value if self.is_list else (value,)


class Solution(NamedTuple):
    """How a dimension follows from one of a tensor's sizes."""

    tensor: str
    position: int
    dimension: str
    expression: str  # in which `_` is that size
    per_element: bool
