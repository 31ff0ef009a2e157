"""All that is generated for the project in golden/kernels is held against the files in golden/expected.

After a change that is meant, KP_TEST_UPDATE=1 writes them anew, and `git diff` shows what users will get.
"""

import os
from pathlib import Path

import pytest

from pipeline.codegen import dispatch, kernel, package
from pipeline.model.archs import Backend
from pipeline.model.library import read_library
from pipeline.model.space import Defaults
from pipeline.model.winner import DispatchEntry, Winner
from pipeline.system import files
from pipeline.unity import source

GOLDEN = Path(__file__).with_name("golden")
NAMES = [
    *("op.h", "unity.cu", "dispatch.cpp", "wrappers.cpp", "library.cpp"),
    *("demo.h", "__init__.py", "__init__.pyi", "cmake/demoConfig.cmake", "cmake/demoConfigVersion.cmake"),
]


def dispatch_entries(op):
    """Every default, and a winner on one GPU."""
    entries = [
        DispatchEntry(candidate, target, kernel.entry(op, candidate), rule=rule)
        for variant in op.variants
        for target in op.targets
        for candidate, rule in Defaults(op).of(variant, target.sm)
    ]
    scalar = entries[1]
    winner = Winner("Some GPU", scalar.candidate, op.tuning.workloads[0], 80)
    return [*entries, DispatchEntry(scalar.candidate, scalar.target, scalar.symbol, winner, scalar.rule)]


@pytest.fixture(scope="module")
def generated():
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(GOLDEN)
        library = read_library()
        (op,) = library.ops
        first, second, *_ = Defaults(op).with_targets()
        parts = source.split(op.source.read_text(), op.source)
        return {
            "op.h": kernel.header(op, first),
            "unity.cu": source.join(op, {first: parts, second: parts}),
            "dispatch.cpp": dispatch.source(library.name, op, dispatch_entries(op), is_watched=True, emulated_sm=None),
            "wrappers.cpp": dispatch.wrappers_source(["cudaMemsetAsync"]),
            "library.cpp": package.library_source(library, Backend.REAL),
            **package.package_files(library, Backend.REAL, needs={}, has_own_init=False),
            **package.version_files(library.name, "1.2"),
        }


@pytest.mark.parametrize("name", NAMES)
def test_it_is_as_expected(generated, name):
    path = GOLDEN / "expected" / f"{name}.txt"
    if os.environ.get("KP_TEST_UPDATE"):
        files.write(path, generated[name])
    assert generated[name] == path.read_text()
