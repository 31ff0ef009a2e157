"""Right programs give right answers, and nothing is flagged."""

import re
from functools import cache

import pytest

from tests.support.programs import PROGRAMS, SM_80, SM_90A, Emulator
from tests.support.projects import NVCC, TOOLKITS

TARGETS = {"language.cu": SM_80, "cooperation.cu": SM_80, "libraries.cu": SM_80, "hopper.cu": SM_90A}

CASES = [
    (source, name)
    for source in TARGETS
    for name in re.findall(r"^(?:CASE|SUMS|STORES|SAME_AS_ON_HOST)\((\w+)\)", (PROGRAMS / source).read_text(), re.M)
]


@pytest.fixture(scope="module", params=TOOLKITS, ids=lambda nvcc: f"toolkit{TOOLKITS.index(nvcc)}")
def built(request, emulator, new_project):
    own = emulator if request.param == NVCC else Emulator(new_project(), request.param)
    return cache(lambda source: own.build(source, TARGETS[source]))


@pytest.mark.parametrize(("source", "name"), CASES)
def test_it_passes(built, source, name):
    run = built(source).run(name)
    assert run.status == 0, run
    assert "passed" in run
    assert not re.search("hazard: (?!early exit)", run.output), run


def test_printf_writes_what_the_hosts_does(built):
    on_device, on_host, _ = built("language.cu").run("printing").output.splitlines()
    assert on_device == on_host
