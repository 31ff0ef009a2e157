"""`doit report`."""

import json
import re
from html import unescape


def test_the_report_survives_a_run_with_nothing_to_do(built):
    built.doit()
    built.doit("report")
    page = (built / "build/report.html").read_text()
    for outside in ("http", "<script", "src=", "<b>no"):
        assert outside not in page

    text = unescape(page)
    assert "cicc compute_80" in text
    assert "<b>no</b>" in text
    assert "MODE=1: compile" in text
    assert "the default's speed" not in text  # on the emulator that means nothing
    assert "dtype=float16 MODE=0</b> for sm_80, with n=100" in text
    assert "kernels/twice/k.cu:6 <code>if (i < n) out[i] = x[i] + x[i];</code><td>400<td>400" in text
    assert "steps on the CPU emulator (not a GPU)" in text
    assert 'dtype=float16 MODE=0<td class="text">kernel<td>sm_80' in text

    (row,) = [line for line in page.splitlines() if ">spills<" in line]
    registers, spills, shared, size = (int(cell.rpartition(">")[2]) for cell in row.split("<td")[-4:])
    assert registers == 32
    assert spills > 0
    assert shared == 400
    assert size > 0
    assert size % 128 == 0


def test_a_report_changes_no_build_and_outlives_an_edit(built):
    built.doit("report")
    assert built.doit().ran == set()
    built.edit("kernels/twice/k.cu", "x[i] + x[i]", "nope").edit("kernels/twice/op.toml", ', "float16"', "")
    built.doit("report")
    assert "MODE=0</b> was not counted: it does not compile" in (built / "build/report.html").read_text()


def test_it_leads_with_a_gpus_times_and_the_bytes_that_they_imply(built):
    winner = {"workload": {"n": 10**9}, "params": {"MODE": 2}, "time_ms": 4, "default_ms": 5}
    unknown = winner | {"workload": {"gone": 1}}
    section = {"variant": {"dtype": "float32"}, "conditions": dict.fromkeys(["code", "space", "nvcc"], "")}
    document = {"version": 1, "gpu": "A100", "compute_capability": 80}
    document["variants"] = [section | {"winners": [winner, unknown]}]
    built.write("kernels/twice/tuning/a100.json", json.dumps(document)).doit("report")
    page = (built / "build/report.html").read_text()
    assert re.findall("<h2>(.*)</h2>", page)[:3] == ["Times on GPUs", "GPUs", "Counts"]
    assert "MODE=2<td>4,000.0<td>2,000<td>1.25" in page  # 4 GB each way in 4 ms
    assert "MODE=2<td>4,000.0<td><td>1.25" in page
