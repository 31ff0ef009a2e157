"""The GPU is kept busy, and its times can be trusted. The emulator's runtime stands in for it."""

import json
from collections import Counter

import pytest

from tests.support.stand_in import FILE, log, memory_log, winners

OP = "kernels/bump/op.toml"
SOURCE = "kernels/bump/k.cu"
REFERENCE = "kernels/bump/reference.py"

LARGE = 5_000_000  # elements, which is more than a reference is asked for
LARGE_BYTES = 4 * LARGE


def with_large_workloads(project):
    """The kernel keeps to the first elements, or the emulator would take minutes."""
    project.edit(OP, "{ n = 10 }, { n = 1000 }", f"{{ n = {LARGE} }}, {{ n = {LARGE + 1} }}")
    project.edit(SOURCE, "add_one<<<x.numel(),", "add_one<<<x.numel() < 100 ? x.numel() : 1,")
    # So does comparing the results, unless they have no elements.
    project.edit(OP, "Tensor(a!) x", "Tensor(a!) x, Tensor y").edit(OP, 'x = ["n"]', 'x = [4], y = ["n"]')
    project.edit(SOURCE, "float> x,", "float> x, kp::Tensor<const float> y,")
    project.edit(OP, "[tune]", f'requires = ["n in (4, {LARGE}, {LARGE + 1})"]\n[tune]')
    return project.edit(REFERENCE, "reference(x)", "reference(x, y)")


def test_a_large_random_tensor_is_tiled_on_the_device(gpu):
    with_large_workloads(gpu).edit(REFERENCE, "[0] * n", "[0] * 4")
    last_is_random = f"if (n >= {LARGE} && (y[n - 1] == 0 || y[n - 1] != y[n - 1] || y[n - 1] == y[n - 2])) __trap();"
    gpu.edit(
        SOURCE, "void Kernels", f"__global__ void look(const float* y, int n) {{ {last_is_random} }}\nvoid Kernels"
    )
    gpu.edit(SOURCE, "// MORE", "look<<<1, 1, 0, stream>>>(y.data(), y.numel());")
    assert "4 passed" in gpu.doit("tune")
    assert sum(memory_log(gpu, "upload")) < LARGE_BYTES / 20
    assert sum(memory_log(gpu, "download")) < LARGE_BYTES / 20
    assert memory_log(gpu, "pool") == [2**64 - 1]


@pytest.mark.parametrize(
    ("memory", "uploads"),
    [pytest.param(10 * LARGE_BYTES, 2, id="both fit"), pytest.param(3 * LARGE_BYTES, 6, id="one fits")],
)
def test_what_inputs_gives_crosses_as_often_for_many_candidates_as_for_one(gpu, memory, uploads):
    """Where only one fits, each is made for the default, for the search and for the finalists."""
    with_large_workloads(gpu).edit(REFERENCE, "{'x': [0] * n}", "{'y': rng.random(n)}")
    gpu.edit(OP, "[0, 1, 2, 3]", str(list(range(10))))
    assert "10 passed" in gpu.doit("tune", env={"FAKE_MEMORY": str(memory)})
    assert sum(memory_log(gpu, "upload")) // LARGE_BYTES == uploads


def test_a_candidate_that_damages_an_input_does_not_get_the_next_one_blamed(gpu):
    gpu.edit(OP, "Tensor(a!) x", "Tensor(a!) x, Tensor y").edit(OP, 'x = ["n"]', 'x = ["n"], y = ["n"]')
    gpu.edit(REFERENCE, "reference(x)", "reference(x, y)").edit(REFERENCE, "x += 1", "x += y")
    gpu.edit(SOURCE, "float> x,", "float> x, kp::Tensor<const float> y,")
    gpu.edit(SOURCE, "float* x)", "float* x, const float* y)").edit(SOURCE, "+= 1;", "+= y[blockIdx.x];")
    damage = "cudaMemcpyAsync(const_cast<float*>(y.data()), y.data() + 1, 4, cudaMemcpyDefault, stream);"
    damage = f"if (MODE == 1 && x.numel() > 4) {damage}"
    gpu.edit(SOURCE, "(x.data());", f"(x.data(), y.data());\n{damage}").edit(SOURCE, '{"4", "2"', '{"4", "9"')
    gpu.edit(OP, "[tune]", "[tune]\ntolerate = ['wrong']")
    gpu.doit("tune")
    statuses = {row["configuration"]["MODE"]: row["status"] for row in gpu.outcomes("bump")}
    assert statuses[2] == statuses[3] == "ok"


def test_a_candidate_that_is_far_behind_is_given_up_but_a_noisy_rival_is_not(gpu):
    gpu.edit(OP, "[0, 1, 2, 3]", "[1, 2, 5, 6, 4]").edit(OP, ", { n = 1000 }", "")
    gpu.edit(SOURCE, "// MORE", 'setenv("FAKE_NOISE", MODE % 2 ? "0" : "0.08", 1);')
    gpu.doit("tune")
    samples = Counter(row[2] for row in log(gpu) if row[3] == "sample")
    assert samples["4/10"] == 6  # three to warm up, and three at twice the leader's time
    assert samples["2/10"] > 2 * samples["1/10"]


@pytest.mark.parametrize(("host_ms", "timed_ms"), [(1.5, 2.0), (30, 2.0 + 30 - 0.02)], ids=["slow", "waiting"])
def test_the_time_of_host_code_is_hidden_unless_it_waits_for_the_gpu(gpu, host_ms, timed_ms):
    gpu.edit(OP, "[0, 1, 2, 3]", "[1]").edit(OP, ", { n = 1000 }", "")
    gpu.edit(SOURCE, "// MORE", f'setenv("FAKE_HOST_MS", "{host_ms}", 1);')
    gpu.doit("tune")
    (variant,) = json.loads((gpu / FILE).read_text())["variants"]
    assert variant["winners"][0]["time_ms"] == pytest.approx(timed_ms)


def test_running_out_of_memory_is_never_remembered(gpu):
    grab = 'void* scratch; if (MODE == 1 && !access("crowded", F_OK) && cudaMalloc(&scratch, 1ull << 60)) return;'
    gpu.edit(SOURCE, "// MORE", grab)
    assert "out of memory: some of bump's candidates" in gpu.write("crowded", "").doit("tune")
    assert winners(gpu)[0] == (10, 2)

    (gpu / "crowded").unlink()
    run = gpu.doit("tune")
    assert "some candidates ran out of memory" in run
    assert "3 measured earlier" in run
    assert winners(gpu)[0] == (10, 1)
    assert "lacked_memory" not in (gpu / FILE).read_text()
    assert gpu.doit("tune").ran == set()


def test_variants_compile_in_shared_units_while_the_gpu_times_another(gpu, tmp_path):
    """The second unit to be compiled and the first candidate to run each wait for the other to have begun."""
    gpu.edit(OP, '"float32"] }', '"float32"], n = [4, 5] }\nnvcc_flags = ["-ccbin=./g++"]')
    gpu.edit(OP, "{ n = 4 }", "{}").edit(OP, "{ n = 10 }, { n = 1000 }", "{}")
    gpu.edit(SOURCE, "// MORE", 'fclose(fopen("running", "w")); while (access("compiled", F_OK)) usleep(1000);')
    gate = f"""\
        #!/bin/bash
        # {tmp_path}
        [[ -e armed && $* == *" -S "* ]] && ! mkdir first 2>/dev/null || exec g++ "$@"
        until [ -e running ]; do sleep 0.01; done
        g++ "$@" && touch compiled
        """
    gpu.write("g++", gate)
    (gpu / "g++").chmod(0o755)
    gpu.doit("compile", "_device")
    run = gpu.write("armed", "").doit("-n2", "tune", "command_timeout=60")
    assert "8 passed" in run
    assert run.stages("run")["cicc"] <= 3  # a unit for each variant, and the kernel that compares results
    assert len(json.loads((gpu / FILE).read_text())["variants"]) == 2
