import re

import pytest

from pipeline.nvcc import lexer


def tokens(text):
    found = []

    def note(token):
        found.append(token)
        return token

    lexer.replace_comments_and_literals(text, note)
    return found


@pytest.mark.parametrize(
    "token",
    [
        "// it's a \"comment",
        "// continued \\\n here",
        '/* two\n" lines */',
        '"// not a comment"',
        r'"an escaped \" quote"',
        r'"\\"',
        '"continued \\\n here"',
        'R"(two\n" lines)"',
        'R"end(not yet )" /* )end"',
        "'\"'",
        r"'\''",
        r"'\\'",
        r"'\x22'",
        "'a\"'",
    ],
)
def test_a_comment_or_a_literal_is_one_token(token):
    assert tokens(f'f({token}\n, "next")') == [token, '"next"']


@pytest.mark.parametrize("number", ["1'000", "1'000'000", "0xff'ff", "1.5'00f"])
def test_a_digit_separator_opens_no_literal(number):
    assert tokens(f"{number} /* it's */ + '\"'") == ["/* it's */", "'\"'"]


@pytest.mark.parametrize("prefix", ["u8", "L", "case"])
def test_a_character_may_follow_a_word(prefix):
    assert tokens(f"{prefix}'\"' // \"") == ["'\"'", '// "']


def test_the_quote_that_closes_an_escape_opens_nothing():
    assert tokens(r"""{'\x22','"'} // " """) == [r"'\x22'", "'\"'", '// " ']


def test_blanking_keeps_lines_columns_and_literals():
    assert lexer.blank_comments('a /* b\nc */ "//" // d\ne') == 'a     \n     "//"     \ne'


def test_raw_strings_are_found_in_bytes_of_any_encoding():
    text = b'f(R"(a\n\xe9)", "plain", u8R"x()")x");'
    assert list(lexer.raw_strings(text)) == [b'R"(a\n\xe9)"', b'R"x()")x"']


def test_raw_strings_are_emptied():
    assert lexer.empty_raw_strings('f(R"x({\n)")x", "{")') == 'f("", "{")'


def test_a_raw_string_means_the_same_in_a_verbose_pattern():
    assert re.fullmatch(lexer.RAW_STRING, 'R"x( # \n)x"', re.VERBOSE)
