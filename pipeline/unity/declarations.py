"""What preprocessed C++ declares outside functions and classes.

This is a parser for the common forms only. Anything else raises `NotUnderstood`, so a caller never gets a guess.
"""

from enum import Enum, auto
from itertools import pairwise

from msgspec import Struct, structs

from pipeline.unity import tokens
from pipeline.unity.tokens import END, Cursor, NotUnderstood

OPERATOR = "operator"  # the name of every operator
UNNAMED = ""  # the name of a namespace that has none

_POINTERS = ("*", "&")


class Kind(Enum):
    NAMESPACE = auto()
    TYPE = auto()  # a class or an enumeration
    FUNCTION = auto()  # or what looks like one, such as `int size(3)`
    IMPORTED = auto()  # by a using-declaration, so it may be anything
    MEMBER = auto()  # as in `void Owner::method() {}`, and then the name is that of the owner
    OTHER = auto()  # a variable, an enumerator or an alias


class Declaration(Struct, frozen=True):
    name: str
    kind: Kind
    namespaces: tuple[str, ...]  # that it lies in, outermost first
    attributes: frozenset[str] = frozenset()  # such as "global", which is what the preprocessor makes of __global__
    signature: str = ""  # a function's statement without its name and its body
    code: str = ""  # the whole statement, without a function's name


def declared(code: str) -> list[Declaration]:
    """In the order of `code`, which has no directives and no raw strings."""
    cursor = Cursor(code)
    found = _block(cursor, ())
    if cursor.peek() != END:
        raise cursor.not_understood()
    return found


def _block(cursor: Cursor, namespaces: tuple[str, ...]) -> list[Declaration]:
    found = []
    while cursor.peek() not in (END, "}"):
        found += _Statement(cursor, namespaces).parse()
    return found


class _Statement:
    def __init__(self, cursor: Cursor, namespaces: tuple[str, ...]) -> None:
        self._cursor = cursor
        self._namespaces = namespaces
        self._start = cursor.position
        self._found: list[Declaration] = []
        self._attributes: set[str] = set()
        self._name_at: int | None = None  # the position of a function's name
        self._body_at: int | None = None

    def parse(self) -> list[Declaration]:
        cursor = self._cursor
        if cursor.accept(";"):
            return []
        if cursor.accept("static_assert"):
            cursor.take_group()
            cursor.expect(";")
            return []
        if cursor.peek() == "namespace" or (cursor.peek(), cursor.peek(1)) == ("inline", "namespace"):
            return self._namespace()
        if cursor.peek() == "extern" and cursor.peek(1).startswith('"'):
            cursor.expect("extern")
            cursor.take()
            if cursor.peek() == "{":
                return self._inner_block(self._namespaces)
        while cursor.accept("template"):
            # An explicit instantiation has no parameters.
            if cursor.peek() == "<":
                cursor.skip_angles(has_defaults=True)
        if cursor.accept("using"):
            self._using()
        else:
            self._type_and_declarators()
        return self._finished()

    def _add(self, name: str, kind: Kind) -> None:
        self._found.append(Declaration(name, kind, self._namespaces))

    def _finished(self) -> list[Declaration]:
        end = self._cursor.position
        attributes = frozenset(self._attributes)
        signature = self._text_until(self._body_at or end)
        code = self._text_until(end)
        return [structs.replace(one, attributes=attributes, signature=signature, code=code) for one in self._found]

    def _text_until(self, end: int) -> str:
        tokens = self._cursor.tokens[self._start : end]
        if self._name_at is not None:
            del tokens[self._name_at - self._start]  # it would look like a call
        return " ".join(tokens)

    def _namespace(self) -> list[Declaration]:
        cursor = self._cursor
        # Its names would be both global and not, and so would those of any later block that reopens it.
        if cursor.accept("inline") and not self._namespaces:
            raise cursor.not_understood()
        cursor.expect("namespace")
        path = [UNNAMED] if cursor.peek() == "{" else self._path()
        if cursor.accept("="):
            self._path()
            cursor.expect(";")
            return [Declaration(path[0], Kind.OTHER, self._namespaces)]
        found = []
        namespaces = self._namespaces
        for name in path:
            if name != UNNAMED:
                found.append(Declaration(name, Kind.NAMESPACE, namespaces))
            namespaces += (name,)
        self._skip_modifiers()
        return found + self._inner_block(namespaces)

    def _inner_block(self, namespaces: tuple[str, ...]) -> list[Declaration]:
        self._cursor.expect("{")
        found = _block(self._cursor, namespaces)
        self._cursor.expect("}")
        return found

    def _using(self) -> None:
        cursor = self._cursor
        if cursor.accept("namespace"):
            self._path()
        else:
            path = self._path()
            self._skip_modifiers()
            if cursor.accept("="):
                self._add(path[0], Kind.OTHER)
                self._used_type()
                cursor.skip_until([";"])
            else:
                self._add(path[-1], Kind.IMPORTED)
        cursor.expect(";")

    def _type_and_declarators(self) -> None:
        cursor = self._cursor
        self._type()
        # Alone, a type must declare something: the members of an unnamed union would go unseen.
        if self._found and cursor.accept(";"):
            return
        while True:
            is_function = self._declarator()
            if is_function and cursor.peek() == "{":
                self._body_at = cursor.position
                cursor.take_group()
                return
            self._skip_initializer()
            if not cursor.accept(","):
                break
        cursor.expect(";")

    def _type(self) -> None:
        cursor = self._cursor
        self._skip_modifiers(tokens.SPECIFIERS)
        if cursor.peek() in tokens.BUILT_IN_TYPES:
            self._skip_modifiers(tokens.SPECIFIERS | tokens.BUILT_IN_TYPES)
        elif cursor.accept(*tokens.TYPE_OPERATORS):
            cursor.take_group()
            if cursor.peek() == "::":
                self._path()
        elif cursor.accept(*tokens.CLASS_KEYS):
            self._class()
        elif cursor.accept("enum"):
            self._enumeration()
        else:
            self._path()
        self._skip_modifiers(tokens.SPECIFIERS)

    def _used_type(self) -> None:
        """One with the stars that follow it, but no name."""
        self._type()
        self._skip_pointers()

    def _class(self) -> None:
        self._type_head()
        if self._cursor.peek() == "{":
            self._cursor.take_group()

    def _enumeration(self) -> None:
        cursor = self._cursor
        is_scoped = cursor.accept("class", "struct")
        self._type_head()
        if cursor.peek() != "{":
            return
        items = cursor.take_group()
        if not is_scoped:
            # A comma inside a value adds a name too many, which does no harm.
            for before, item in pairwise([",", *items]):
                if before == "," and tokens.is_name(item):
                    self._add(item, Kind.OTHER)

    def _type_head(self) -> None:
        """The name of a class or an enumeration, and its bases."""
        cursor = self._cursor
        self._skip_modifiers()
        if cursor.peek() not in ("{", ":"):
            self._declared_name(Kind.TYPE)
        cursor.accept("final")
        if cursor.accept(":"):
            while cursor.peek() not in ("{", ";"):
                if cursor.peek() == "<":
                    cursor.skip_angles()
                else:
                    cursor.skip_item()

    def _declarator(self) -> bool:
        """Returns whether it has the form of a function."""
        cursor = self._cursor
        self._skip_pointers()
        if cursor.peek() == "(" and cursor.peek(1) in _POINTERS:  # as in `void (*pointer)(int)`
            cursor.expect("(")
            self._skip_pointers()
            self._declared_name(Kind.OTHER)
            cursor.expect(")")
            self._skip_suffixes()
            return False
        name_at = cursor.position
        if cursor.peek() == OPERATOR:
            self._add(OPERATOR, Kind.OTHER)
            self._skip_operator()
        else:
            self._declared_name(Kind.OTHER)
        self._skip_modifiers()
        is_function = cursor.peek() == "("
        if is_function and self._found[-1].kind is not Kind.MEMBER:
            self._found[-1] = structs.replace(self._found[-1], kind=Kind.FUNCTION)
            self._name_at = name_at
        self._skip_suffixes()
        return is_function

    def _declared_name(self, kind: Kind) -> None:
        if self._cursor.peek() == "::":
            raise self._cursor.not_understood()
        first, *rest = self._path()
        self._add(first, Kind.MEMBER if rest else kind)

    def _path(self) -> list[str]:
        """The names of `a::b<int>::c`."""
        cursor = self._cursor
        cursor.accept("::")
        names: list[str] = []
        while True:
            cursor.accept("template")
            if names and cursor.peek() == OPERATOR:
                self._skip_operator()
                return [*names, OPERATOR]
            if not tokens.is_name(cursor.peek()):
                raise cursor.not_understood()
            names.append(cursor.take())
            if cursor.peek() == "<":
                cursor.skip_angles()
            if not cursor.accept("::"):
                return names

    def _skip_operator(self) -> None:
        while self._cursor.peek() not in ("(", ";"):
            self._cursor.take()

    def _skip_pointers(self) -> None:
        while self._cursor.accept(*_POINTERS):
            self._skip_modifiers(tokens.QUALIFIERS)

    def _skip_suffixes(self) -> None:
        cursor = self._cursor
        while True:
            self._skip_modifiers(tokens.QUALIFIERS)
            if cursor.peek() in ("(", "["):
                cursor.take_group()
            elif cursor.accept("->"):
                self._used_type()
            elif cursor.accept(*tokens.ASSEMBLY):
                self._attributes.add("asm")
            elif not cursor.accept("noexcept", "throw"):
                return

    def _skip_initializer(self) -> None:
        cursor = self._cursor
        if cursor.peek() == "{":
            cursor.take_group()
        elif cursor.accept("="):
            cursor.skip_until([",", ";", "<"])
            while cursor.peek() == "<":
                self._skip_arguments_or_comparison()
                cursor.skip_until([",", ";", "<"])

    def _skip_arguments_or_comparison(self) -> None:
        """A comma among a template's arguments does not start another declarator."""
        cursor = self._cursor
        start = cursor.position
        try:
            cursor.skip_angles()
        except NotUnderstood:
            cursor.position = start + 1

    def _skip_modifiers(self, keywords: frozenset[str] = frozenset()) -> None:
        """Any of `keywords`, and attributes, whose names are noted."""
        cursor = self._cursor
        while True:
            if cursor.peek() in keywords:
                cursor.take()
            elif cursor.accept("alignas"):
                cursor.take_group()
            elif cursor.accept(*tokens.ATTRIBUTES) or (cursor.peek(), cursor.peek(1)) == ("[", "["):
                self._note_attributes(cursor.take_group())
            else:
                return

    def _note_attributes(self, tokens: list[str]) -> None:
        """`tokens` are those inside the outer of two pairs of brackets."""
        depth = 0  # in the arguments of an attribute
        for token in tokens[1:-1]:
            if token == "(":
                depth += 1
            elif token == ")":
                depth -= 1
            elif depth == 0 and token.isidentifier():
                self._attributes.add(token.strip("_"))
