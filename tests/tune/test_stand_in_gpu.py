"""The code that tunes on GPUs, with the emulator's runtime standing in for them."""

import json
import signal
from collections import Counter

import pytest

from tests.support.projects import eventually
from tests.support.stand_in import FILE, log, winners


@pytest.mark.slow
def test_tuning_on_several_gpus(gpu):
    gpu.env["FAKE_GPUS"] = "AHA"
    gpu.library(archs="'8.0 9.0'").edit(
        "kernels/bump/op.toml", "workloads", "restrictions = ['MODE != 1 or sm == 80']\nworkloads"
    )
    gpu.edit("kernels/bump/k.cu", "+= 1;", "+= 1; if (x[blockIdx.x] > 1) __trap();")  # unless it was restored
    gpu.edit(
        "kernels/bump/k.cu",
        '#include "op.h"',
        '#include "op.h"\n#if __CUDA_ARCH__ == 900\nstatic_assert(MODE != 1);\n#endif',
    )
    run = gpu.doit()
    assert "device: 2 x Fake A100 (sm_80), 1 x Fake H100 (sm_90)" in run
    assert "tried 4 on Fake A100" in run
    assert "tried 3 on Fake H100: 3 passed" in run
    assert "untuned" not in run
    # A gap within the noise is a tie, which goes to the first.
    assert winners(gpu) == [(10, 1), (1000, 2)]
    assert winners(gpu, FILE.replace("a100", "h100")) == [(10, 2), (1000, 2)]
    assert '          "params": {"MODE": 1},\n' in (gpu / FILE).read_text()
    assert json.loads((gpu / FILE).read_text())["version"] == 1
    assert {row["device"] for row in gpu.outcomes("bump")} == {"Fake A100", "Fake H100"}

    rows = log(gpu)
    workers = {(pid, visible) for pid, visible, _, _ in rows}
    assert len(workers) == len({visible for _, visible in workers})
    assert {"GPU-bb"} < {visible for _, visible in workers} <= {"GPU-aa", "GPU-bb", "GPU-cc"}
    hopper = [row for row in rows if row[1] == "GPU-bb"]
    assert [row[3] for row in hopper] == ["flush", "sample"] * (len(hopper) // 2)
    # Three to warm up and ten to measure, and all that again for a finalist.
    samples = Counter(row[2] for row in hopper if row[3] == "sample")
    assert samples.pop("3/10") == 19  # it was far behind, and given up after three
    assert set(samples.values()) == {26}

    assert gpu.doit().ran == set()
    gpu.doit("clean")
    gpu.doit("tune")
    assert log(gpu) == []


def test_a_noisy_candidate_gets_more_samples_and_a_lucky_one_is_caught(gpu):
    lucky = 'static int calls; if (MODE == 3 && x.numel() == 10 && ++calls <= 13) setenv("FAKE_MS", "0.1", 1);'
    gpu.edit("kernels/bump/k.cu", "// MORE", f'setenv("FAKE_NOISE", MODE == 0 ? "0.08" : "0", 1); {lucky}')
    gpu.doit("tune")
    samples = Counter(row[2] for row in log(gpu) if row[3] == "sample")
    assert samples["0/10"] > 2 * samples["1/10"]
    assert winners(gpu)[0] == (10, 1)


@pytest.mark.slow
def test_only_the_running_candidate_is_blamed_for_a_fault_a_hang_or_a_time_of_zero(gpu):
    faults = 'if (MODE == 1) setenv("FAKE_ERROR", "700", 1); for (volatile int spin = MODE == 2; spin;);'
    gpu.edit("kernels/bump/k.cu", "// MORE", faults + ' if (MODE == 4) setenv("FAKE_MS", "0", 1);')
    gpu.edit("kernels/bump/op.toml", "3] }", "4, 3] }\ntimeout = 4\ntolerate = ['crash', 'timeout']")
    gpu.doit("-n1", "tune")
    statuses = {row["configuration"]["MODE"]: row["status"] for row in gpu.outcomes("bump")}
    assert statuses == {0: "ok", 1: "crash", 2: "timeout", 3: "ok", 4: "refused"}
    assert winners(gpu) == [(10, 3), (1000, 3)]


@pytest.mark.slow
def test_an_interrupted_search_resumes(gpu):
    gpu.edit("kernels/bump/op.toml", "[0, 1, 2, 3] }", f"{list(range(40))} }}\nbudget = 12")
    before = []
    with gpu.start("tune") as child:
        eventually(lambda: before.extend(log(gpu)) or len({row[2] for row in before}) > 10, 300)
        child.send_signal(signal.SIGKILL)
    order = list(dict.fromkeys(row[2].split("/")[0] for row in before + log(gpu) if row[3] == "sample"))
    run = gpu.doit("tune")
    assert "tried 12 on Fake A100" in run
    assert any(f"{count} measured earlier" in run for count in (len(order) - 2, len(order) - 1, len(order)))


@pytest.mark.slow
def test_after_a_change_a_gpu_retunes_and_without_one_the_winners_are_stale(gpu):
    gpu.doit()
    recorded, without = (gpu / FILE).read_text(), {"KP_DEVICE": "emulator", "LD_PRELOAD": "", "KP_TUNE": "off"}
    on_gpu = gpu.contents()
    assert "stale" not in gpu.doit(env=without)
    assert gpu.contents() == on_gpu

    log(gpu)
    gpu.edit("kernels/bump/k.cu", "// MORE", "// A comment\n// of two lines.")
    assert "stale" not in gpu.doit("dispatch")
    assert log(gpu) == []
    assert (gpu / FILE).read_text() == recorded

    gpu.edit("kernels/bump/k.cu", '"30"', '"1"')
    assert f"stale: {FILE} is shipped, but the kernel changed" in gpu.doit(env=without)
    gpu.edit("kernels/bump/k.cu", "+= 1;", "+= 1 + (MODE == 2);")
    assert "shipped candidate dtype=float32 MODE=2 gave a wrong answer" in gpu.fails(env=without).error("verify:bump")
    gpu.edit("kernels/bump/op.toml", "2, 3]", "3]")
    assert "dropped: dtype=float32 MODE=2" in gpu.doit(env=without)
    assert (gpu / FILE).read_text() == recorded

    assert "stale" not in gpu.doit()
    assert winners(gpu) == [(10, 1), (1000, 1)]
    gpu.edit(FILE, '"nvcc": "1', '"nvcc": "0')
    assert "but nvcc changed" in gpu.doit("dispatch", env=without)
    assert "stale" not in gpu.doit("dispatch")


@pytest.mark.slow
def test_a_users_note_in_a_tuning_file_outlives_tuning_again(gpu):
    gpu.doit("tune")
    gpu.edit(FILE, '"version": 1,', '"version": 1,\n  "note": "measured at 250 W",')
    gpu.edit("kernels/bump/k.cu", '"30"', '"1"')
    gpu.doit("tune")
    assert winners(gpu) == [(10, 1), (1000, 1)]
    assert json.loads((gpu / FILE).read_text())["note"] == "measured at 250 W"


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"FAKE_DRIVER": "0", "FAKE_COUNT_ERROR": "35"}, "there is no NVIDIA driver"),
        ({"FAKE_DRIVER": "11040", "FAKE_COUNT_ERROR": "35"}, "the driver is too old: it runs CUDA 11.4"),
        (
            {"FAKE_COUNT_ERROR": "100", "CUDA_VISIBLE_DEVICES": ""},
            "the driver finds no GPU with CUDA_VISIBLE_DEVICES=''",
        ),
    ],
)
def test_no_gpu_says_why(gpu, env, cause):
    assert f"device=gpu, but {cause}" in gpu.fails("_device", "device=gpu", env=env)
    assert f"the CPU emulator ({cause}" in gpu.doit("_device", env=env)


def test_the_real_runtime_is_asked_too(project):
    assert "device=gpu, but" in project.op().fails("_device", "device=gpu", env={"CUDA_VISIBLE_DEVICES": ""})


def test_with_a_gpu_an_op_is_tuned_before_it_is_verified(gpu):
    assert "tune:bump" in gpu.doit("verify:bump").ran
