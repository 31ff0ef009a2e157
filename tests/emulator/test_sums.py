"""The tensor cores' sums, to the bit, and that the default tolerances allow for them."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.programs import SM_90A
from tests.support.projects import ROOT
from tests.verify.test_compare import right, verdict

RECORDINGS = ROOT.parent / "shared/tensor-cores"
RECORDED = {"a100": 80, "ada": 89, "h100": 90, "b200": 100}
STEP_BYTES = 32
TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


@pytest.fixture(scope="module")
def program(emulator):
    return emulator.build("sums.cu", SM_90A)


@pytest.fixture
def dot(program, tmp_path, monkeypatch):
    """Row by row, as the GPU `sm` sums with an instruction such as mma_f16_f32."""

    def dot(sm, instruction, a, b, c=0, neighbour=0):
        _, factors, sums = (TYPES.get(word) for word in instruction.split("_"))
        a, b = (np.atleast_2d(np.asarray(one, np.float32)).astype(factors).view(np.uint8) for one in (a, b))
        steps = -(-a.shape[1] // STEP_BYTES)
        padding = (0, 0), (0, steps * STEP_BYTES - a.shape[1])
        terms = np.concatenate([np.pad(one, padding).reshape(len(a), steps, -1) for one in (a, b)], axis=2)
        before = np.zeros((len(a), 8 // np.dtype(sums).itemsize), sums)
        before[:, 0], before[:, 1] = c, neighbour
        path = tmp_path / "cases"
        np.hstack([before.view(np.uint8), terms.reshape(len(a), -1)]).tofile(path)
        monkeypatch.setenv("KP_TEST_SM", str(sm))
        run = program.run(instruction, str(steps), path)
        assert (run.status, run.output) == (0, "")
        return np.fromfile(path, sums).reshape(len(a), -1)[:, 0].astype(np.float32)

    return dot


@pytest.fixture(params=["vectors", "no AVX2", "one by one"])
def each_way(request, dot, monkeypatch):
    """Beside an infinity, the emulator sums each element by itself."""
    if request.param == "no AVX2":
        monkeypatch.setenv("KP_TEST_NO_AVX2", "1")
    return lambda *arguments: dot(*arguments, neighbour=np.inf if request.param == "one by one" else 0)


@pytest.mark.skipif(not RECORDINGS.exists(), reason="the recordings are not here")
@pytest.mark.parametrize("gpu", RECORDED)
def test_every_recorded_case_matches(each_way, gpu):
    recorded = np.load(RECORDINGS / f"{gpu}.npz")
    results = [name for name in recorded if "_d" in name]
    assert len(results) >= 4
    for result in results:
        name, _, is_half = result.partition("_d")
        a, b, c = (recorded[f"{name}_{part}"] for part in "abc")
        types = f"{name.replace('fp', 'f')}_{'f16' if is_half else 'f32'}"
        is_float8 = name.startswith("e")
        families = ["mma"]
        if gpu == "h100" and is_float8 and not is_half:
            families, c = ["wgmma"], 0
        elif gpu == "h100" and not is_float8:
            families.append("wgmma")
        for family in families:
            got = each_way(RECORDED[gpu], f"{family}_{types}", a, b, c)
            assert np.array_equal(got.view(np.uint32), recorded[result].view(np.uint32)), (result, family)


FLOAT8_TERMS = [256] + [2] * 31


@pytest.mark.parametrize(
    ("sm", "instruction", "a", "b", "c", "d"),
    [
        # Beside 2^24, Ampere keeps ones, and Hopper halves.
        (80, "mma_f16_f32", [0.5] * 8, [1] * 8, 2**24, 2**24),
        (80, "mma_f16_f32", [1] * 8, [1] * 8, 2**24, 2**24 + 8),
        (90, "mma_f16_f32", [0.5] * 8, [1] * 8, 2**24, 2**24 + 4),
        (90, "wgmma_f16_f32", [0.25] * 16, [1] * 16, 2**24, 2**24),
        # A sum is cut off, not rounded. Ampere does that after eight terms, and Hopper after sixteen.
        (100, "mma_bf16_f32", [3], [1], 2**24, 2**24 + 2),
        (80, "mma_bf16_f32", [1] + [0] * 7 + [1], [1] * 9, 2**24, 2**24),
        (90, "mma_bf16_f32", [1] + [0] * 7 + [1], [1] * 9, 2**24, 2**24 + 2),
        (90, "mma_f16_f16", [3], [1], 2**11, 2**11 + 4),
        # Float8 keeps 13 bits, except where ptxas turns it into float16.
        (89, "mma_e4m3_f32", FLOAT8_TERMS, FLOAT8_TERMS, 0, 65536),
        (90, "wgmma_e4m3_f32", FLOAT8_TERMS, FLOAT8_TERMS, 0, 65536),
        (90, "mma_e4m3_f32", FLOAT8_TERMS, FLOAT8_TERMS, 0, 65536 + 31 * 4),
        (90, "mma_bf16_f32", [2.0**100], [2.0**100], 0, np.inf),
        (90, "mma_bf16_f32", [2.0**-70], [2.0**-70], 0, 2.0**-140),
        (90, "mma_f16_f32", [np.inf], [0], 0, np.nan),
    ],
)
def test_a_sum_that_tells_gpus_apart(each_way, sm, instruction, a, b, c, d):
    np.testing.assert_array_equal(each_way(sm, instruction, a, b, c), [d])


DOT = """
    schema = "f(Tensor a, Tensor b) -> Tensor out"
    checks = [{{ n = 100, k = {k} }}]
    shapes = {{ a = ["n", "k"], b = ["n", "k"], out = ["n"] }}
    dtypes = {{ out = "float32" }}
    variants = {{ dtype = ["{dtype}"] }}
    """
REFERENCE = "def reference(a, b): return (a * b).sum(axis=1)\n"
POSITIVE = "def inputs(rng, n, k): return {'a': rng.random((n, k)), 'b': rng.random((n, k))}"


@pytest.mark.parametrize(
    ("sm", "instruction", "k", "inputs"),
    [
        *((80, "mma_f16_f32", k, inputs) for k in (16, 16384) for inputs in ("", POSITIVE)),
        (90, "wgmma_bf16_f32", 4096, POSITIVE),
        *((89, "mma_e4m3_f32", k, "") for k in (8, 32, 256, 16384)),
        (89, "mma_e4m3_f32", 1024, POSITIVE),
        (90, "wgmma_e5m2_f32", 4096, ""),
    ],
    ids=lambda value: {"": "normal", POSITIVE: "positive"}.get(value),
)
def test_the_default_tolerance_passes_the_hardware_and_nothing_a_tenth_off(
    dot, first_trial, sm, instruction, k, inputs
):
    dtype = np.dtype(TYPES[instruction.split("_")[1]]).name
    trial = first_trial(DOT.format(k=k, dtype=dtype), REFERENCE + inputs)
    arguments = trial.case().arguments
    assert not verdict(trial, out=dot(sm, instruction, arguments["a"], arguments["b"]))
    for factor in (0.9, 1.1):
        assert verdict(trial, out=factor * right(trial))
