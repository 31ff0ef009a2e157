"""Rewriting a tuning file loses nothing that a user added."""

import json
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from pipeline.model.op import Candidate, Workload
from pipeline.model.winner import Winner
from pipeline.system import events
from pipeline.tune import tuning_file
from pipeline.tune.tuning_file import Provenance, Tuned

GPU = "Fake A100"
SM = 80
NOTE = {"by": "Zoë", "why": "a {brace}\n  and a line"}


def tuned(dtype, block, sizes=(10,)):
    variant = {"dtype": dtype}
    workloads = [Workload({"n": n, "dims": (1, 2)}, absent=("bias",)) for n in sizes]
    winners = [Winner(GPU, Candidate(variant, {"BLOCK": block}), workload, SM, 0.5, 2.0) for workload in workloads]
    return Tuned(variant, Provenance("space", "13.0.88", "13.0", "tokens"), winners)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "gpu.json"
    for dtype in ("float16", "float32"):
        tuning_file.update(path, GPU, SM, tuned(dtype, 32))
    return path


def annotate(path, place):
    document = json.loads(path.read_text())
    place(document)["note"] = NOTE
    path.write_text(json.dumps(document))


def test_winners_are_read_as_they_were_written(path):
    assert tuning_file.read(path).variants == [tuned("float16", 32), tuned("float32", 32)]


PLACES = {
    "the file": lambda document: document,
    "the variant": lambda document: document["variants"][0],
    "its conditions": lambda document: document["variants"][0]["conditions"],
    "its winner": lambda document: document["variants"][0]["winners"][0],
    "another variant's winner": lambda document: document["variants"][1]["winners"][0],
}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_a_users_key_is_kept(path, place):
    annotate(path, place)
    tuning_file.update(path, GPU, SM, tuned("float16", 64))
    assert tuning_file.read(path).variants[0] == tuned("float16", 64)
    assert place(json.loads(path.read_text()))["note"] == NOTE


def test_a_key_on_a_row_that_has_to_go_is_shown(path):
    annotate(path, PLACES["its winner"])
    seen = []
    with events.listening(seen.append):
        tuning_file.update(path, GPU, SM, tuned("float16", 64, sizes=[20]))
    (warning,) = seen
    assert "n=10" in warning.text
    assert json.dumps(NOTE, ensure_ascii=False) in warning.text


def test_hidden_files_are_no_tuning_files(tmp_path):
    path = tmp_path / "tuning/gpu.json"
    tuning_file.update(path, GPU, SM, tuned("float16", 32))
    path.with_name("._gpu.json").write_bytes(b"\0\5\26\7")
    path.with_name(".#gpu.json").symlink_to("someone@somewhere.1")
    assert tuning_file.paths(SimpleNamespace(folder=tmp_path)) == [path]


@pytest.mark.parametrize(
    ("recorded", "now", "changes"),
    [("tokens", {}, []), ("tokens", {"compiled_from": "edited"}, ["the kernel"]), ("", {}, ["perhaps the kernel"])],
)
def test_winners_are_stale_unless_their_digest_is_todays(recorded, now, changes):
    provenance = tuned("float16", 32).provenance
    assert replace(provenance, compiled_from=recorded).changes(replace(provenance, **now)) == changes
