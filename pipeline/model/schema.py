"""PyTorch's schema syntax. A parsed schema prints back as text that parses to the same schema.

Tuning files hold a digest of that text, so the way that a construct is printed must never change.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import PipelineError, suggestion
from pipeline.model import dtypes, names, toml
from pipeline.model.argument import KINDS, Argument, Kind, Scalar, Value

NAME = r"[A-Za-z_]\w*"
STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""

_INT = r"-?(?:0[xX][0-9a-fA-F]+\b|\d+(?![.\deE]))"
_FLOAT = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|-?inf\b"
_ESCAPE = re.compile(r"\\([0-7]{3}|.)")
_ESCAPED = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "t": "\t", "v": "\v", "\\": "\\", "'": "'", '"': '"'}
_OCTAL = 8
_ASCII_END = 128
# op.toml has none of these names, since NumPy disagrees with some. A schema is PyTorch's, so it may.
_TORCH_DTYPES = {"float": "float32", "int": "int32", "long": "int64", "short": "int16", "complex": "complex64"}
_WITH_LIST_DEFAULTS = ("int", "SymInt", "float", "bool", "ScalarType")

_ANNOTATION = r"\([^()]*\)"
_LONGEST_FIXED_LIST = 999

# PyTorch has these types, and we don't.
_INSTEAD = {
    "Device": "a call runs on the device of its tensors, or else on the current one",
    "Generator": "pass a seed and an offset as int arguments",
    "Stream": "the method is always given the stream",
    "Layout": "every tensor is dense",
    "MemoryFormat": "the method can read a tensor's strides",
    "complex": "pass two float arguments",
    "Dict": "pass its values as lists",
    "Any": "give it a type",
    "__torch__": "in place of a custom class, pass the tensors and numbers that it holds",
}


class Scanner:
    def __init__(self, text: str) -> None:
        # Outside strings, its only white space is single spaces.
        self.text = re.sub(rf"({STRING})|\s+", lambda found: found[1] or " ", text.strip())
        self.start = 0  # of the last token that was looked at
        self._end = 0  # of the last token that was taken

    def take(self, pattern: str) -> str | None:
        """The next token, if it matches. It may be empty, as for `$`."""
        self.start = self._end
        if self.text.startswith(" ", self.start):
            self.start += 1
        match = re.compile(pattern).match(self.text, self.start)
        if not match:
            return None
        self._end = match.end()
        return match[0]

    def expect(self, pattern: str, what: str) -> str:
        found = self.take(pattern)
        if found is None:
            self.fail(f"expected {what}")
        return found

    def fail(self, cause: str, at: int | None = None) -> NoReturn:
        caret = " " * (self.start if at is None else at) + "^"
        raise PipelineError(f"{cause}\n  {self.text}\n  {caret}")


def read_default(scanner: Scanner, argument: Argument) -> Value:
    """What follows the `=`."""
    if argument.optional and scanner.take(r"None\b"):
        return None
    if argument.is_tensor:
        scanner.fail("a tensor's default can only be None, for a Tensor?")
    if not argument.is_list:
        return _scalar(scanner, argument.kind)
    if argument.optional or argument.element not in _WITH_LIST_DEFAULTS:
        scanner.fail(f"the default of a list of this type can only be None, for a {argument.type}?")
    if scanner.take(r"\["):
        return _items(scanner, argument)
    if argument.length is None:
        scanner.fail("expected a list")
    return (_scalar(scanner, argument.kind),) * argument.length


def _items(scanner: Scanner, argument: Argument) -> tuple[Scalar, ...]:
    start = scanner.start
    items: list[Scalar] = []
    while not scanner.take(r"\]"):
        if items:
            scanner.expect(",", "',' or ']'")
        items.append(_scalar(scanner, argument.kind))
    if items and argument.length not in (None, len(items)):
        scanner.fail(f"expected {argument.length} items, or none", at=start)
    return tuple(items)


def _scalar(scanner: Scanner, kind: Kind) -> Scalar:
    if kind == Kind.FLOAT:
        return float(scanner.expect(_FLOAT, "a number"))
    if kind == Kind.BOOL:
        return scanner.expect(r"(?:True|False)\b", "True or False") == "True"
    if kind == Kind.STR:
        quoted = scanner.expect(STRING, "a string in quotes")
        return _ESCAPE.sub(lambda escape: _unescaped(scanner, escape[1]), quoted[1:-1])
    token = scanner.expect(_INT, "an integer") if kind == Kind.INT else scanner.expect(NAME, "a dtype")
    try:
        return toml.parse_integer(token) if kind == Kind.INT else dtypes.canonical(_TORCH_DTYPES.get(token, token))
    except PipelineError as error:
        scanner.fail(str(error))


def _unescaped(scanner: Scanner, escape: str) -> str:
    if escape in _ESCAPED:
        return _ESCAPED[escape]
    is_octal = len(escape) > 1
    if not (is_octal and 0 < int(escape, _OCTAL) < _ASCII_END):
        scanner.fail(f"the escape \\{escape} is not supported")
    return chr(int(escape, _OCTAL))


class Schema(Struct, frozen=True):
    name: str  # in C, C++ and Python
    arguments: tuple[Argument, ...]
    returns: tuple[Argument, ...]  # results, and any arguments that are given back
    results: tuple[Argument, ...]  # as the method takes them
    spelling: str  # its name in the schema, with any overload

    @property
    def parameters(self) -> tuple[Argument, ...]:
        return self.arguments + self.results

    @property
    def tensors(self) -> list[Argument]:
        return [parameter for parameter in self.parameters if parameter.is_tensor]

    @property
    def inputs(self) -> list[Argument]:
        """The tensors that sizes are read from."""
        return [tensor for tensor in self.tensors if not tensor.is_allocated]

    @property
    def numbers(self) -> list[Argument]:
        """The results that are no tensors."""
        return [result for result in self.results if not result.is_tensor]

    def find(self, name: str) -> Argument | None:
        return next((parameter for parameter in self.parameters if parameter.name == name), None)

    def free_name(self, wanted: str) -> str:
        return names.free(wanted, [parameter.name for parameter in self.parameters])

    def __str__(self) -> str:
        return self.spelling + signature(self.arguments, [_returned(item) for item in self.returns])


def signature(arguments: Sequence[Argument], returns: Sequence[str]) -> str:
    """All of a schema but its name."""
    words = [str(argument) for argument in arguments if not argument.keyword_only]
    keywords = [str(argument) for argument in arguments if argument.keyword_only]
    if keywords:
        words += ["*", *keywords]
    returned = returns[0] if len(returns) == 1 else f"({', '.join(returns)})"
    return f"({', '.join(words)}) -> {returned}"


def _returned(item: Argument) -> str:
    return str(replace(item, has_default=False, is_made=False))


def parse(text: str) -> Schema:
    return _Parser(text).schema()


class _Type(NamedTuple):
    unnamed: Argument
    alias_set: str  # the `a` of Tensor(a) or Tensor(a!)
    start: int  # in the text


class _Declared(NamedTuple):
    type: _Type
    name: str  # empty for a result that has none


class _Parser(Scanner):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._arguments: list[Argument] = []
        self._alias_sets: list[str] = []  # of each argument

    def schema(self) -> Schema:
        self.take(rf"{NAME} ?::")
        spelling = self.expect(rf"{NAME}(?:\.{NAME})?", "the op's name")
        if spelling.endswith(".default"):
            self.fail("'default' can't be an overload's name; leave it out")
        name = self._usable(spelling.replace(".", "_"))
        self.expect(r"\(", "'('")
        self._read_arguments()
        self.expect("->", "'->'")
        returns = self._resolved(self._declared_returns())
        self.expect("$", "the end of the schema")
        results = tuple(item for item in returns if item.is_result)
        return Schema(name, tuple(self._arguments), tuple(returns), results, spelling)

    def _read_arguments(self) -> None:
        keyword_only = False
        while not self.take(r"\)"):
            if self._arguments:
                self.expect(",", "',' or ')'")
            if not keyword_only and self.take(r"\* ?,"):
                keyword_only = True
            self._read_argument(keyword_only)

    def _read_argument(self, keyword_only: bool) -> None:
        declared = self._type()
        spelling = self.expect(NAME, "the argument's name")
        name = self._usable(spelling)
        if any(other.name == name for other in self._arguments):
            self.fail(f"the name '{name}' is used twice")
        argument = replace(declared.unnamed, name=name, keyword_only=keyword_only)
        if name != spelling:
            argument = replace(argument, spelling=spelling)
        if self.take("="):
            argument = replace(argument, has_default=True, default=read_default(self, argument))
        follows_default = bool(self._arguments) and self._arguments[-1].has_default
        if follows_default and not argument.has_default and not keyword_only:
            self.fail(f"'{name}' needs a default, since the argument before it has one")
        self._arguments.append(argument)
        self._alias_sets.append(declared.alias_set)

    def _type(self) -> _Type:
        element = self._element()
        start = self.start
        annotation = self.take(f"!|{_ANNOTATION}") or ""
        if self.take(r"\? ?\["):
            self.fail(f"a list of optional values, {element}?[], is not supported", at=start)
        is_list = bool(self.take(r"\["))
        length = self._length() if is_list else None
        if is_list and not annotation:
            annotation = self.take(_ANNOTATION) or ""
        optional = bool(self.take(r"\?"))
        if self.take(r"\["):
            self.fail(f"a list of lists, {element}[][], is not supported; flatten it, and pass the lengths", at=start)

        named = re.match(rf"\( ?({NAME})", annotation)
        alias_set = named[1] if named else ""
        alias = ""
        # PyTorch lets a scalar have an annotation too, which means nothing.
        if "!" in annotation and element == Kind.TENSOR:
            alias = f"({alias_set}!)" if alias_set else "!"
        return _Type(Argument("", element, is_list, length, optional, alias), alias_set, start)

    def _element(self) -> str:
        if self.take(r"\.\.\."):
            self.fail("a variable number of arguments, '...', is not supported")
        if self.take(r"\("):
            self.fail("a tuple as a type is not supported; give its items one by one")
        element = self.expect(NAME, "a type")
        if element in _INSTEAD:
            self.fail(f"the type {element} is not supported: {_INSTEAD[element]}")
        if element not in KINDS:
            self.fail(f"the type {element} is not supported{suggestion(element, KINDS)}")
        return element

    def _length(self) -> int | None:
        digits = self.take(r"\d+")
        if digits and not 0 < float(digits) <= _LONGEST_FIXED_LIST:
            self.fail(f"a list's fixed length must be from 1 to {_LONGEST_FIXED_LIST}")
        self.expect(r"\]", "']'")
        return int(digits) if digits else None

    def _declared_returns(self) -> list[_Declared]:
        if self.take(r"None\b"):
            return []
        if not self.take(r"\("):
            return [self._declared_return()]
        found: list[_Declared] = []
        while not self.take(r"\)"):
            if found:
                self.expect(",", "',' or ')'")
            found.append(self._declared_return())
        return found

    def _declared_return(self) -> _Declared:
        declared = self._type()
        unnamed = declared.unnamed
        is_number = unnamed.is_one(Kind.INT, Kind.FLOAT, Kind.BOOL) and not unnamed.optional
        if not (unnamed.is_tensor or is_number):
            cause = f"a result of type {unnamed.annotated_type} is not supported; return a tensor, or several numbers"
            self.fail(cause, at=declared.start)
        spelling = self.take(NAME)
        return _Declared(declared, self._usable(spelling) if spelling else "")

    def _resolved(self, declared_returns: list[_Declared]) -> list[Argument]:
        """PyTorch lets a result have an argument's name, or none. Ours need names of their own."""
        taken = [argument.name for argument in self._arguments]
        returns = []
        for position, declared in enumerate(declared_returns):
            if declared.type.unnamed.alias:
                returns.append(self._given_back(declared))
                continue
            if declared.type.alias_set and declared.type.alias_set in self._alias_sets:
                self.fail("a result that is a view of an argument is not supported", at=declared.type.start)
            by_position = f"out{position}" if len(declared_returns) > 1 else "out"
            name = names.free(declared.name or by_position, taken)
            taken.append(name)
            returns.append(replace(declared.type.unnamed, name=name, is_result=True))
        # `_given_back` may have changed an argument that was returned before.
        arguments = {argument.name: argument for argument in self._arguments}
        return [arguments.get(item.name, item) for item in returns]

    def _given_back(self, declared: _Declared) -> Argument:
        returned = declared.type.unnamed
        matching = [one for one in self._arguments if one.alias == returned.alias and one.is_list == returned.is_list]
        matching = [one for one in matching if one.name == declared.name] or matching
        if len(matching) != 1:
            count = "several arguments are" if matching else "no argument is"
            cause = f"this result is an argument that is written, but {count} marked {returned.alias} as it is"
            self.fail(cause, at=declared.type.start)
        (argument,) = matching
        if argument.optional and not returned.optional:
            made = replace(argument, optional=False, is_made=True)
            self._arguments[self._arguments.index(argument)] = made
        return argument

    def _usable(self, spelling: str) -> str:
        try:
            return names.from_schema(spelling)
        except PipelineError as error:
            self.fail(str(error))
