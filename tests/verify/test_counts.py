"""The emulator's counts, on kernels for which they can be worked out by hand."""

import shutil

import pytest

from pipeline.compile.builder import Builder, Tools
from pipeline.compile.objects import Shipped
from pipeline.model import space
from pipeline.model.library import read_library
from pipeline.model.op import Candidate
from pipeline.project.recipe import Recipe
from pipeline.store.folder import Folder
from pipeline.system.files import Scratch
from pipeline.verify.counts import prepare, profile_all
from tests.support.projects import NVCC, ROOT

SOURCE = (ROOT / "tests/data/counted.cu").read_text()

# By the comment on a line. One warp runs each.
EXPECTED = {
    "coalesced": {"bytes_read": 128, "sectors_fetched": 4, "sectors_needed": 4},
    "off by one": {"bytes_read": 128, "sectors_fetched": 5, "sectors_needed": 4},
    "every other": {"bytes_read": 128, "sectors_fetched": 8, "sectors_needed": 4},
    "scattered": {"bytes_read": 128, "sectors_fetched": 32, "sectors_needed": 4},
    "one word": {"bytes_read": 128, "sectors_fetched": 1, "sectors_needed": 1},
    "vectors": {"bytes_read": 512, "sectors_fetched": 16, "sectors_needed": 16},
    "stored": {"bytes_written": 128, "sectors_fetched": 4, "sectors_needed": 4},
    "atomic": {"bytes_read": 128, "bytes_written": 128, "sectors_fetched": 1, "sectors_needed": 1},
    "copied": {"bytes_read": 512, "sectors_fetched": 16, "sectors_needed": 16, "bank_conflicts": 4},
    "a bank each": {},
    "broadcast": {},
    "stride 2": {"bank_conflicts": 1},
    "stride 3": {},
    "one bank": {"bank_conflicts": 31},
    "bytes of a word": {},
    "doubles": {},
    "doubles, stride 2": {"bank_conflicts": 2},
    "matrix": {},
    "matrix, rows of 128 bytes": {"bank_conflicts": 7},
    "constant": {},
    "local": {"local_bytes": 128},
}


@pytest.fixture(scope="module")
def profiles(new_project, shared_cache):
    """By op, and then by the candidate's params."""
    project = new_project().library("include_dirs = ['include']").op("counted", SOURCE.encode(), n=1024)
    shutil.copytree(ROOT / "kernels/include", project / "kernels/include")
    shutil.copytree(ROOT / "kernels/transpose", project / "kernels/transpose")
    shutil.copytree(ROOT / "kernels/mma_matmul", project / "kernels/mma_matmul")
    project.edit("kernels/transpose/op.toml", "rows = 67, cols = 130", "rows = 64, cols = 64")
    found = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.root)
        library = read_library()
        tools = Tools(NVCC, Folder(shared_cache, 1 << 40), Scratch(project / "build/.tmp"), 12)
        builder = Builder(tools, Recipe.of(library))
        prepare(builder)
        for op in library.ops:
            allowed = space.allowed(op, op.variants[0], 80, {"TILE": 32, "ROWS": 8, "STAGES": 3})
            shipped = [Shipped(Candidate(op.variants[0], params), op.targets[0], "") for params in allowed]
            counted = profile_all(builder, op, shipped, project / "build")
            found[op.name] = {
                candidate.params.get("PAD", candidate.params.get("TILE_N")): counted[candidate] for candidate in counted
            }
    return found


def counts_of(profiles, comment):
    (number,) = [number for number, text in enumerate(SOURCE.splitlines(), 1) if text.endswith(f"// {comment}")]
    return profiles["counted"][None].launches[0].lines[f"kernels/counted/k.cu:{number}"]


@pytest.mark.parametrize("comment", EXPECTED)
def test_a_lines_traffic(profiles, comment):
    counts = counts_of(profiles, comment)._replace(instructions=0, lanes=0)
    assert {name: count for name, count in counts._asdict().items() if count} == EXPECTED[comment]


def test_active_lanes(profiles):
    assert counts_of(profiles, "coalesced").active_lanes == 32
    assert counts_of(profiles, "eight lanes").active_lanes == 8


def test_each_launch_has_its_own(profiles):
    launches = profiles["counted"][None].launches
    assert [launch.kernel for launch in launches] == ["patterns", "fill", "fill"]
    assert [launch.total.bytes_written for launch in launches[1:]] == [4 * 32, 4 * 1024]


def test_the_transpose_with_and_without_its_padding(profiles):
    (padded,), (plain,) = (profiles["transpose"][pad].launches for pad in (1, 0))
    matrix_bytes = 64 * 64 * 4
    for launch in (padded, plain):
        assert launch.total.bytes_read == launch.total.bytes_written == matrix_bytes
        assert launch.total.sectors_fetched == launch.total.sectors_needed == 2 * matrix_bytes // 32
    assert padded.total.bank_conflicts == 0
    # Each of the 128 columns of four tiles lies in one bank, and takes 32 passes where one would do.
    assert {place: counts.bank_conflicts for place, counts in plain.lines.items() if counts.bank_conflicts} == {
        "kernels/transpose/transpose.cu:19": 128 * 31
    }


@pytest.mark.parametrize("width", [64, 128])
def test_the_example_of_a_tensor_core_product_has_no_bank_conflicts(profiles, width):
    (launch,) = profiles["mma_matmul"][width].launches
    assert launch.total.bytes_read > 0
    assert launch.total.bank_conflicts == 0
