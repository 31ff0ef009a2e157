from pathlib import Path

import pytest

from pipeline.unity.source import Inseparable, split


def parts(above="", below=""):
    return split(f'{above}\n#include "op.h"\n{below}\n', Path("k.cu"))


@pytest.mark.parametrize(
    "directive",
    [
        "#define NAME 1",
        "%:undef NAME",
        "#un\\\ndef NAME",
        "#undef NA\\ \nME",
        "#undef NA\\\r\nME",
        "# /* two\nlines */ undef /* more\n */ NAME",
        "\f#\vundef NAME",
        "#if 0\nit's /*\n#endif\n#undef NAME\n// */",
    ],
)
def test_a_macro_is_restored_however_it_is_spelled(directive):
    assert "NAME" in parts(below=directive).macros


@pytest.mark.parametrize(
    ("above", "below", "reason"),
    [
        ("", "%:include <cfloat>", "#include below"),
        ("", "#import <cfloat>", "#import below"),
        ("", '# 5 "k.cu" 3', "#5 below"),
        ("", "#pra\\\ngma pack(1)", "#pragma below"),
        ("", "#define A$B", "unusual name"),
        ("", "#define Aé", "unusual name"),
        ("", '_Pragma("pop_macro(\\"A\\")")', "pop_macro"),
        ("", "??=undef A", "trigraph"),
        ("", "int a;\r#undef A", "carriage return"),
        ("", "auto a = __TIME\\\nSTAMP__;", "__TIMESTAMP__"),
        ("%:if 1", "%:endif", "under an #if"),
        ('#line 7 "other.cu"', "", "#line above"),
        ("#line LINE", "", "#line above"),
        ("%:line 7", "", "#line above"),
        ("# 7", "", "#line above"),
        ("#if 0\n#line 7\n#endif", "", "#line above"),
        ('auto text = R"(\n#line 7\n)";', "", "#line above"),
    ],
)
def test_compiled_alone(above, below, reason):
    with pytest.raises(Inseparable, match=reason):
        parts(above, below)


def test_the_lines_that_a_template_sets_are_followed():
    assert parts('#if 0\n#line 3 "k.cu"\n#endif\n#line 7 "k.cu"').body_line == 8
