"""The parsers, on generated input."""

import shlex
import subprocess
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import PipelineError
from pipeline.emulator.rewrite import rewrite
from pipeline.model import archs, schema
from pipeline.nvcc import plan

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SPACE = st.sampled_from([" ", "  ", "\n", "\t"])
ARGUMENT = st.sampled_from(
    [
        "Tensor NAME",
        "Tensor ( a ! ) ? NAME = None",
        "int NAME = -3",
        "int [ ] NAME = [ 1 , 2 ]",
        "float ? NAME = 1e-5",
        "bool NAME = True",
    ]
)


def junk(*words):
    return st.lists(st.sampled_from(words) | st.text(max_size=2)).map("".join)


@given(
    st.lists(ARGUMENT, min_size=1, max_size=6), st.sampled_from(["( )", "Tensor", "( Tensor a , Tensor b )"]), st.data()
)
def test_a_schema_means_the_same_with_any_spacing_and_prints_back(arguments, results, data):
    named = " , ".join(argument.replace("NAME", f"x{i}") for i, argument in enumerate(arguments))
    text = f"f ( * , {named} ) -> {results}"
    parsed = schema.parse("".join(word + data.draw(SPACE) for word in text.split()))
    assert len(parsed.arguments) == len(arguments)
    assert parsed == schema.parse(text) == schema.parse(str(parsed))


@given(junk("f", "(", ")", "Tensor", "int", " x", ",", "=", "1", "->", "*", "?", "[", "]", "(a!)"))
def test_any_other_schema_is_an_error_with_a_caret(text):
    try:
        parsed = schema.parse(text)
    except PipelineError as error:
        assert str(error).endswith("^")
    else:
        assert schema.parse(str(parsed)) == parsed


TARGET = st.builds(archs.Target, st.integers(50, 129), st.sampled_from(["", "a", "f"]), st.booleans())


@given(st.lists(TARGET, min_size=1), st.data())
def test_architectures_survive_any_spelling_order_and_case(targets, data):
    def spell(t):
        ways = [str(t), f"{t.sm}{t.suffix}-{'virtual' if t.ptx else 'real'}"]
        return data.draw(st.sampled_from(ways + [f"{t.sm / 10}{t.suffix}"] * (not t.ptx)))

    text = "".join(spell(target) + data.draw(st.sampled_from([";", ", ", " "])) for target in targets)
    assert archs.parse(text) == archs.parse(text.upper()) == tuple(sorted(set(targets)))


@given(junk("8", "9.0", "a", "+PTX", "sm_", "-real", ";", "Hopper"))
def test_any_other_architecture_is_refused_or_prints_back(text):
    with suppress(PipelineError):
        assert archs.parse(archs.names(archs.parse(text))) == archs.parse(text)


@given(
    junk('"', "'", "\\", " ", "-DA=", "$X", "*", "(", "b").filter(lambda text: text.isprintable() and text.isascii())
)
def test_a_plan_is_split_as_sh_would_split_it_or_is_refused(text):
    line = f'no-such-gcc -E -x c++ {text} k.cu -o "keep/k.ii"'
    try:
        (stage,) = plan.parse(f"#$ A= b c\nnvcc warning\n#$ {line}\n", "keep").stages
    except plan.Uncacheable:
        return
    # What was accepted holds no shell syntax but quoting, so it is safe to show to sh.
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {line}"], text=True).split("\0")[:-1]
    assert (list(stage.cmd), stage.writes) == (words, ("keep/k.ii",)), shlex.join(words)


EXPRESSION = st.recursive(
    st.sampled_from(["n", "1'000", "'>'", '">>>("', "a >> 1", "a << 2", "p->q", "f<g<int>>()", "(a > b)", 'R"(<<<")"']),
    lambda inner: st.builds("{}({}, {})".format, st.sampled_from(["dim3", "h<1>"]), inner, inner),
)


@given(
    st.sampled_from(["k", "ns::k<A<B<1>>>", "(*table[i])"]),
    st.lists(EXPRESSION, min_size=2, max_size=4),
    EXPRESSION,
    SPACE,
)
def test_a_launch_keeps_its_parts_and_its_lines(callee, config, argument, space):
    text = f"void f() {{ {callee}{space}<<<{space}{', '.join(config)}{space}>>>{space}({argument}); after(); }}"
    result = rewrite(text, 80)
    wanted = f"void f() {{ {callee}({argument}), ::kp::emulator::launch({', '.join(config)}); after(); }}"
    assert "".join(result.split()) == "".join(wanted.split())
    assert result.count("\n") == text.count("\n")


@given(junk("__global__ ", "__shared__ ", "<<<", ">>>", "(", ")", "{", "}", ";", "asm", "x", "__launch_bounds__", "\n"))
def test_broken_code_is_an_error_or_keeps_its_lines(text):
    with suppress(PipelineError):
        assert rewrite(text, 80).count("\n") == text.count("\n")
