"""Texts have one digest if only their comments and layout differ."""

import pytest

from pipeline.tune import fingerprints


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("int a=b+1;", "\n  int a = b /* it's */ + 1;  // one\n"),
        ("#define A 1\nA", "  #  define A \\\r\n  1 // one\r\n\r\nA\r\n"),
        ("f(a,\nb)", 'f(a,\n#line 7 "k.cu"\nb)'),
        ("#define A 1 /* two\nlines */ + 2", "#define A 1 + 2"),
        ("1'000; // it's", "1'000;"),
    ],
)
def test_the_same(one, other):
    assert fingerprints.token_hash(one).digest == fingerprints.token_hash(other).digest


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("a++ + b", "a + ++b"),
        ("a - -b", "a--b"),
        ("int a", "inta"),
        ('"a b"', '"a  b"'),
        ('"// a"', '"// b"'),
        ('R"(a\n/* b */)"', 'R"(a /* b */)"'),
        ('L"a"', 'L "a"'),
        ("#define F(x) 1", "#define F (x) 1"),
        ("#define A 1\n+ 2", "#define A 1 + 2"),
        ("// a \\\nb", "// a\nb"),
        ("#pragma unroll 2", "#pragma unroll 4"),
    ],
)
def test_different(one, other):
    assert fingerprints.token_hash(one).digest != fingerprints.token_hash(other).digest
