import pytest

from pipeline import PipelineError
from pipeline.verify.schema_check import reject_constants


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("#if BLOCK > 1\n", 1),
        ("#if 0\n  #  elif 1 + \\\n BLOCK\n", 2),
        ("#ifdef BLOCK\n", 1),
        ("#define A B\n#define B(x) x + BLOCK\n#if A\n", 3),
        ("#line 40\n\n#if BLOCK\n", 41),
        ("int n = 1'000; /* it's */\n#if BLOCK\n", 2),
    ],
)
def test_a_constant_in_a_condition_is_located(text, line):
    with pytest.raises(PipelineError, match=f"k.cu:{line}: 'BLOCK' is not a macro"):
        reject_constants({"k.cu": text}, ["BLOCK"])


@pytest.mark.parametrize(
    "text",
    [
        "#if 1 // BLOCK\n",
        "/*\n#if BLOCK\n*/",
        '#if __has_include("BLOCK")\n',
        "#define A BLOCK\n#if defined(A)\n#ifdef A\n",
        "#define F(BLOCK) BLOCK\n#if F(1)\n",
        "#pragma unroll BLOCK\n",
    ],
)
def test_other_mentions_pass(text):
    reject_constants({"k.cu": text}, ["BLOCK"])
