"""The two TOML files, read in this process."""

import pytest

from pipeline import PipelineError
from pipeline.model.library import read_library

OP = "kernels/twice/op.toml"
LIBRARY = "kernels/library.toml"


@pytest.fixture
def project(unbuilt, monkeypatch):
    monkeypatch.chdir(unbuilt.root)
    return unbuilt.op(dtypes=["float32", "float16"], tune="params = { A = [1, 2, 4], B = [1, 2] }")


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        (LIBRARY, "archs", "arch", "unknown key 'arch'; did you mean 'archs'?"),
        (LIBRARY, "archs", "sources = ['src/*.cu']\narchs", "sources: 'src/*.cu' matches no file"),
        (LIBRARY, "archs", "sources = [{ glob = 'a', flags = [] }]\narchs", "did you mean 'nvcc_flags'?"),
        (LIBRARY, '"demo"', '"my-lib"', "name: 'my-lib' can't be a name"),
        (LIBRARY, '"8.0"]', '"8.0"]\n[[generators]]\nname = "twice"\nrun = ""', "duplicate name 'twice'"),
        (LIBRARY, '"8.0"]', '"8.0"', "not valid TOML"),
        (OP, "checks", "check", "unknown key 'check'; did you mean 'checks'?"),
        (OP, "params", "parms", "tune: unknown key 'parms'; did you mean 'params'?"),
        (OP, 'out = ["n"]', "", "the tensor 'out' has no shape"),
        (OP, 'out = ["n"]', 'out = ["m"]', "shapes.out: 'm' must stand bare"),
        (OP, 'x = ["n"]', 'x = ["n % 4"]', "shapes.x: 'n' must stand bare"),
        (OP, 'out = ["n"]', 'out = ["n / 2"]', "'n / 2' is not a size"),
        (OP, 'x = ["n"]', 'x = [2, "...n"]', "'...' comes first"),
        (OP, 'x = ["n"]', 'x = ["n", "m"]', "checks[0]: the workload lacks 'm'"),
        (OP, "n = 100", "n = 1.5", "checks[0]: n: Expected `int`"),
        (OP, "n = 100", "n = 1, absent = ['x']", "unknown optional argument 'x'"),
        (OP, "float16", "flaot16", "did you mean 'float16'?"),
        (OP, "[variants]", "[variants]\nn = [100, 200]", "no workload fits n=200 dtype=float32"),
        (OP, "[variants]", "[variants]\nacc = ['float32']", "no tensor has this dtype"),
        (OP, "A = [", "x = [", "tune.params.x: a param can't share its name"),
        (OP, "[tune]", "[tune]\nrestrictions = ['AA > 1']", "unknown name 'AA'; did you mean 'A'?"),
        (OP, "[tune]", "[tune]\ndefault = { A = 3 }", "tune.default: A = 3 is not among [1, 2, 4]"),
        (OP, "[tune]", "[tune]\ntolerate = ['all']", "tune.tolerate[0]"),
        (OP, "[tune]", "[[exclude]]\nwhen = { dtype = 'int8' }\nreason = 'r'\n[tune]", "unknown value of dtype 'int8'"),
        (OP, "checks", "strides_like = { out = 'x' }\nchecks", "x is always contiguous; add it to `any_strides`"),
        (OP, "checks", "strides_like = { x = 'out' }\nchecks", "strides_like: unknown result 'x'"),
        (OP, "checks", "aligned = { x = { bytes = 16, when = 'm > 1' } }\nchecks", "aligned.x.when: "),
        (OP, "checks", "aligned = { x = { bytes = 16, wen = 'n > 1' } }\nchecks", "did you mean 'when'?"),
        (OP, "checks", "extends = '../gone.toml'\nchecks", "extends: kernels/gone.toml"),
        (OP, "checks", "extends = 'op.toml'\nchecks", "belongs in each op's own op.toml"),
        (OP, "checks", "may_alias = [['ot', 'x']]\nchecks", "may_alias[0]: unknown tensor 'ot'; did you mean 'out'?"),
        (OP, "checks", "may_alias = [['x', 'x']]\nchecks", "may_alias[0]: name one tensor that the op writes"),
        (OP, "checks", "may_alias = [['out']]\nchecks", "may_alias[0]: name one tensor that the op writes"),
        (OP, "checks", "may_alias = ['out', 'x']\nchecks", "may_alias[0]: Expected `array`"),
        (OP, "checks", "waive = { race = 'r' }\nchecks", "waive: race is a fault"),
        (OP, "checks", "waive = { lucky-alignmnt = 'r' }\nchecks", "did you mean 'lucky-alignment'?"),
        (OP, "checks", "waive = { lucky-alignment = ' ' }\nchecks", "lucky-alignment needs a reason"),
        (OP, "checks", "no_emulator = { hoper = 'r' }\nchecks", "no_emulator: unknown architecture"),
        (OP, "n = 100", f"n = {2**31}", "x has 2^31 elements or more"),
        (OP, "k.cu", "missing.cu", "kernels/twice/missing.cu does not exist"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_cause(project, path, old, new, message):
    project.edit(path, old, new)
    with pytest.raises(PipelineError) as raised:
        read_library()
    assert str(raised.value).startswith(f"{path}: ")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "when", ["{ dtype = 'half' }", "{ dtype = ['float16'] }", "'dtype == \"fp16\"'", "'\"fp16\" == dtype'"]
)
def test_an_exclusion_is_a_table_or_an_expression(project, when):
    project.edit(OP, "[tune]", f"[[exclude]]\nwhen = {when}\nreason = 'why'\n[tune]")
    (op,) = read_library().ops
    assert op.variants == ({"dtype": "float32"},)
    assert op.excluded == (({"dtype": "float16"}, "why"),)


def test_an_op_left_with_no_architecture_is_disabled(project):
    project.edit(OP, "checks", "archs = '9.0+'\nchecks")
    (op,) = read_library().disabled_ops
    assert "'9.0+'" in op.reason
    assert "sm_80" in op.reason


def test_a_workload_can_be_meant_for_one_dtype(project):
    project.edit(OP, "{ n = 100 }", "{ n = 1, dtype = 'half' }")
    with pytest.raises(PipelineError, match="no workload fits dtype=float32"):
        read_library()
    project.edit(OP, "checks = [", "checks = [{ n = 2 }, ")
    (op,) = read_library().ops
    single, half = op.variants
    assert [workload.values for workload in op.fitting(op.checks, single)] == [{"n": 2}]
    assert [workload.values for workload in op.fitting(op.checks, half)] == [{"n": 2}, {"n": 1}]


@pytest.mark.parametrize(
    "number", [2**64, -(2**63) - 1, 10**30, "0x" + "f" * 5000], ids=["above", "below", "far", "hex"]
)
@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("A = [1,", "A = [NUMBER,", "tune.params.A[0]"),
        ("[tune]", "[tune]\nbudget = NUMBER", "tune.budget"),
        ("[tune]", "[tune]\nworkloads = [{ n = NUMBER }]", "tune.workloads[0].n"),
        ("[variants]", "[variants]\nn = [100, NUMBER]", "variants.n[1]"),
        ("n = 100", "n = NUMBER", "checks[0].n"),
        ('out = ["n"]', "out = [NUMBER]", "shapes.out[0]"),
    ],
)
def test_an_integer_must_fit_in_64_bits(project, old, new, place, number):
    project.edit(OP, old, new.replace("NUMBER", str(number)))
    with pytest.raises(PipelineError) as raised:
        read_library()
    assert str(raised.value).startswith(f"{OP}: {place}: the integer does not fit in 64 bits")


@pytest.mark.parametrize(
    ("old", "new", "start"),
    [
        ("Tensor x)", f"Tensor x, int k={2**63})", "schema: the integer"),
        ("Tensor x)", f"Tensor x, int[] k=[1, -{2**63 + 1}])", "schema: the integer"),
        ("Tensor x)", f"Tensor x, int k={'9' * 5000})", "schema: the integer"),
        ('out = ["n"]', f'out = ["n % {2**63}"]', "shapes.out: the integer"),
        ('out = ["n"]', f'out = ["n * {2**62} % 7"]', f"checks[0]: the size n * {2**62}"),
        ("n = 100", f"n = {'9' * 5000}", "an integer"),
    ],
    ids=["default", "list", "long default", "size", "product", "long value"],
)
def test_an_integer_inside_text_must_fit_too(project, old, new, start):
    project.edit(OP, old, new)
    with pytest.raises(PipelineError) as raised:
        read_library()
    assert str(raised.value).startswith(f"{OP}: {start} does not fit in 64 bits")


def test_only_a_param_may_be_unsigned(project):
    multiplier = 0x9E3779B97F4A7C15
    project.edit(OP, "B = [1, 2]", f"B = [1, {multiplier}]")
    (op,) = read_library().ops
    assert op.tuning.params["B"] == (1, multiplier)

    project.edit(OP, "n = 100", f"n = {multiplier}")
    with pytest.raises(PipelineError, match="does not fit in 64 bits"):
        read_library()


def test_the_ends_of_the_64_bit_range_are_taken(project):
    project.edit(OP, "B = [1, 2]", f"B = [{-(2**63)}, {2**63 - 1}]")
    (op,) = read_library().ops
    assert op.tuning.params["B"] == (-(2**63), 2**63 - 1)


@pytest.mark.parametrize("key", ["'9.0'", "9.0", "sm_90a", "Hopper"])
def test_no_emulator_takes_any_spelling_of_an_architecture(project, key):
    project.library(archs="'8.0 9.0'").edit(OP, "checks", f"no_emulator = {{ {key} = 'why' }}\nchecks")
    (op,) = read_library().ops
    assert op.no_emulator == {"sm_90": "why"}


def test_an_op_takes_shared_keys_and_its_own_win(project):
    shared = """
        nvcc_flags = ["-DSHARED"]
        variants = { dtype = ["bfloat16"] }
        tolerance = { rtol = 0.25, atol = 0.25, y = { atol = 1 } }
        aligned = { x = 16, y = 16 }
        """
    project.write("kernels/other/op.toml", "schema = 'other(Tensor y) -> ()'\ndisabled = 'for now'")
    own = "extends = '../common.toml'\nnvcc_flags = ['-DOWN']\ntolerance = { atol = 0.5 }\nchecks"
    project.write("kernels/common.toml", shared).edit(OP, "checks", own)
    (op,) = read_library().ops
    assert (op.nvcc_flags, op.rtol, op.atol, op.aligned) == (("-DSHARED", "-DOWN"), 0.25, 0.5, {"x": 16})
    assert [variant["dtype"] for variant in op.variants] == ["float32", "float16"]

    project.edit("kernels/common.toml", "y = {", "oot = {")
    with pytest.raises(PipelineError, match=r"common.toml: tolerance: unknown tensor 'oot'; did you mean 'out'"):
        read_library()
    project.edit("kernels/common.toml", "aligned", "alined")
    with pytest.raises(PipelineError, match=r"kernels/common.toml: unknown key 'alined'"):
        read_library()
