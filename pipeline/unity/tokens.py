"""The tokens of preprocessed C++ that has no directives, and the part that each reserved word plays."""

import re
from collections.abc import Container

from pipeline.nvcc import lexer

END = ""  # stands after the last token
OPENERS = ("(", "[", "{")
_CLOSERS = (")", "]", "}")

# Only operators whose halves would mean something else to us. `>>` is left as two, since it may close two templates.
_TOKEN = lexer.token_pattern(r"::|->|<<|[<>=!]=")

# These would end a declarator. After one, an open `<` must have been a comparison.
_NEVER_IN_ANGLES = (END, ";", "=", "{", "operator", *_CLOSERS)


class NotUnderstood(Exception):
    """The text may well be valid C++, but is not in a form that we can be sure of."""

    def __init__(self, near: str) -> None:
        super().__init__(near)
        self.near = near


class Cursor:
    _TOKENS_SHOWN = 4  # on either side of the one that is not understood

    def __init__(self, code: str) -> None:
        self.tokens: list[str] = _TOKEN.findall(code)
        self.position = 0

    def peek(self, ahead: int = 0) -> str:
        index = self.position + ahead
        return self.tokens[index] if index < len(self.tokens) else END

    def take(self) -> str:
        token = self.peek()
        if token == END:
            raise self.not_understood()
        self.position += 1
        return token

    def accept(self, *choices: str) -> bool:
        """Takes the next token if it is one of `choices`."""
        found = self.peek() in choices
        if found:
            self.position += 1
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.not_understood()

    def take_group(self) -> list[str]:
        """Takes a pair of brackets of any kind, and returns what is between them."""
        if not self.accept(*OPENERS):
            raise self.not_understood()
        start = self.position
        depth = 1
        for index in range(start, len(self.tokens)):
            token = self.tokens[index]
            if token in OPENERS:
                depth += 1
            elif token in _CLOSERS:
                depth -= 1
            if depth == 0:
                self.position = index + 1
                return self.tokens[start:index]
        raise self.not_understood()

    def skip_item(self) -> None:
        """One token, or one pair of brackets."""
        if self.peek() in _CLOSERS:
            raise self.not_understood()
        if self.peek() in OPENERS:
            self.take_group()
        else:
            self.take()

    def skip_until(self, stops: Container[str]) -> None:
        while self.peek() not in stops:
            self.skip_item()

    def skip_angles(self, has_defaults: bool = False) -> None:
        """A template's arguments, or with `has_defaults` its parameters.

        Only a compiler can tell a comparison from the start of more arguments. So every `<` is counted, and one that
        was a comparison shows when the count runs on into the rest of the declaration.
        """
        self.expect("<")
        depth = 1
        may_have_default = has_defaults
        while depth:
            token = self.peek()
            if depth == 1 and token == ",":
                may_have_default = has_defaults
            elif depth == 1 and token == "=" and may_have_default:
                may_have_default = False
            elif token in _NEVER_IN_ANGLES:
                raise self.not_understood()
            if token == "<":
                depth += 1
            elif token == ">":
                depth -= 1
            self.skip_item()

    def not_understood(self) -> NotUnderstood:
        start = max(0, self.position - self._TOKENS_SHOWN)
        return NotUnderstood(" ".join(self.tokens[start : self.position + self._TOKENS_SHOWN]))


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


QUALIFIERS = _words("const volatile __const __volatile__ __restrict __restrict__")
SPECIFIERS = QUALIFIERS | _words(
    """static extern inline constexpr consteval constinit thread_local typedef typename
    __inline __inline__ __noinline__ __extension__"""
)
BUILT_IN_TYPES = _words(
    """void bool char char8_t char16_t char32_t wchar_t short int long signed unsigned float double auto
    __int128 __signed__ _Complex __complex__"""
)
TYPE_OPERATORS = _words("decltype __decltype typeof __typeof __typeof__")
CLASS_KEYS = _words("struct class union")
ASSEMBLY = _words("asm __asm __asm__")
ATTRIBUTES = _words("__attribute__ __attribute alignas")

# An expression may follow these.
BEFORE_EXPRESSIONS = _words(
    """return else do case throw new delete sizeof co_await co_return co_yield requires __extension__ __real__ __imag__
    and and_eq bitand bitor compl not not_eq or or_eq xor xor_eq"""
)

_OTHERS = _words("enum namespace using template operator friend try noexcept static_assert export")
_RESERVED = (
    SPECIFIERS | BUILT_IN_TYPES | TYPE_OPERATORS | CLASS_KEYS | ASSEMBLY | ATTRIBUTES | BEFORE_EXPRESSIONS | _OTHERS
)
_NAME = re.compile(lexer.NAME)


def is_name(token: str) -> bool:
    return token not in _RESERVED and _NAME.fullmatch(token) is not None
