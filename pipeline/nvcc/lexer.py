"""Comments, literals and directives in C++ text.

Each alternative of each pattern starts with a fixed character, which lets `re` skip quickly through megabytes of
preprocessed text. The patterns are compiled on first use, because kp-nvcc imports this module for every compile.
"""

import re
from collections.abc import Callable, Iterator

from msgspec import Struct

# A backslash at the end of the line continues the comment.
LINE_COMMENT = r"//(?:\\\n|[^\n])*"
BLOCK_COMMENT = r"/\*(?s:.*?)\*/"

# A prefix such as u8 or L is not part of a literal's match.
RAW_STRING = r'R"(?P<delimiter>[^\s()\\"]{0,16})\((?s:.*?)\)(?P=delimiter)"'
STRING = r'"[^"\\\n]*(?:\\(?s:.)[^"\\\n]*)*"'

# Right after a letter or a digit, a quote may be a digit separator, as in 1'000'000. It may also follow a prefix, as
# in u8'"', so one character or one escape is a literal anywhere. That takes the '0' of 1'0'0 too, which hides nothing.
_ONE_CHARACTER = r"[^'\\\n]"
_ONE_ESCAPE = r"\\.[^'\n]*"
_SEVERAL_CHARACTERS = r"(?<!\w')(?:\\.|[^'\\\n])+"
CHARACTER = rf"'(?:{_ONE_CHARACTER}|{_ONE_ESCAPE}|{_SEVERAL_CHARACTERS})'"

_COMMENT_OR_LITERAL = "|".join([LINE_COMMENT, BLOCK_COMMENT, RAW_STRING, STRING, CHARACTER])

# The preprocessor spells a letter outside ASCII as \U000000e9.
NAME_CHARACTER = r"[\w$\\]"
NAME = rf"(?!\d){NAME_CHARACTER}+"
NUMBER = r"\.?\d(?:[eEpP][+-]|'?[\w.])*"
HEADER_NAME = r'<(?P<angled>[^>\n]+)>|"(?P<quoted>[^"\n]+)"'
# In preprocessed text. Among the flags, 1 enters a file, 2 returns to one, and 3 marks a system header.
LINE_MARKER = r'# \d+ "(?P<path>[^"\\\n]*(?:\\.[^"\\\n]*)*)"(?P<flags>[ \d]*)'
ENTERS, SYSTEM = "1", "3"

_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(?P<name>\w+)(?P<rest>(?:\\\n|.)*)", re.M)
_LINE = re.compile(r"^[ \t]*#[ \t]*line[ \t]+(?P<number>\d+).*\n", re.M)
_FIRST_WORD = re.compile(r"(?:[ \t]|\\\n)*(?P<word>\w+)")
_SPLICE = re.compile(r"\\[ \t\f\v]*\n")
_LINE_END = re.compile(r"\r\n?")
_ODD_SPACE = re.compile(r"[\f\v\0]")


def token_pattern(long_operators: str, literal: str = f"{STRING}|{CHARACTER}") -> re.Pattern[str]:
    """Any other operator is one token for each character."""
    return re.compile("|".join([literal, NUMBER, NAME, long_operators, r"\S"]))


def raw_strings(text: bytes) -> Iterator[bytes]:
    """Every raw string of preprocessed text, whole, and anything inside another literal that looks like one."""
    for match in re.finditer(RAW_STRING.encode(), text):
        yield match[0]


def empty_raw_strings(text: str) -> str:
    """Puts "" in place of each raw string of preprocessed text."""
    return re.sub(RAW_STRING, '""', text)


def replace_comments_and_literals(text: str, replacement: Callable[[str], str]) -> str:
    """Puts what `replacement` makes of each comment and each literal in its place."""
    return re.sub(_COMMENT_OR_LITERAL, lambda match: replacement(match[0]), text)


def blank_comments(text: str) -> str:
    """Turns comments into spaces. Every other character keeps its line and its column."""
    return replace_comments_and_literals(text, _blank_if_comment)


def _blank_if_comment(token: str) -> str:
    if token.startswith("/"):
        return re.sub(r"[^\n]", " ", token)
    return token


class Directive(Struct, frozen=True):
    name: str  # such as include
    rest: str  # what follows the name, with any continued lines
    position: int  # of its line's start in the code

    @property
    def first_word(self) -> str:
        """The macro of a #define, say, or the kind of a #pragma."""
        match = _FIRST_WORD.match(self.rest)
        return match["word"] if match else ""


def spliced(text: str) -> str:
    """With each continued line joined to the next, and with one spelling for a line's end, a space and a #."""
    text = _LINE_END.sub("\n", text)
    text = _SPLICE.sub("", text)
    text = _ODD_SPACE.sub(" ", text)
    return text.replace("%:", "#")


def plainly_spelled(text: str) -> str:
    """Code in which each directive is one line, and nothing else looks like one. Lines don't keep their numbers."""
    return replace_comments_and_literals(spliced(text), _on_one_line)


def _on_one_line(comment_or_literal: str) -> str:
    if comment_or_literal.startswith("/"):
        return " "
    return comment_or_literal.replace("\n", " ")


def find_directives(code: str) -> list[Directive]:
    return [Directive(match["name"], match["rest"], match.start()) for match in _DIRECTIVE.finditer(code)]


def line_at(code: str, position: int) -> int:
    """The line that the compiler would report, after any #line."""
    line = 1
    start = 0
    for match in _LINE.finditer(code, 0, position):
        line = int(match["number"])
        start = match.end()
    return line + code.count("\n", start, position)
