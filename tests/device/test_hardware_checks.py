"""The tests for a real GPU can fail. The stand-in and two scripts take its place."""

import ctypes

from tests.support import hardware
from tests.support.programs import Program
from tests.support.stand_in import FILE


def test_a_recorded_time_that_another_timer_does_not_confirm_is_found(gpu):
    gpu.doit()
    package = gpu.package()
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p

    def timer(function):
        function()
        return float(getenv(b"FAKE_MS"))

    # The emulated package has the GPU's winners, so it is their 2 and 20 ms that the timer sees.
    gpu.edit(FILE, '"time_ms": 2.0', '"time_ms": 4.4')
    found = hardware.retimed(gpu, package, place=lambda array: array, timer=timer)
    assert [(row.recorded_ms, row.measured_ms, row.agrees) for row in found] == [(4.4, 2, False), (20, 20, True)]


def test_a_part_that_prints_or_ends_otherwise_is_found(tmp_path):
    scripts = {"one": 'echo "$1"', "other": 'echo "${1/printing/other}"; [[ $1 != ending ]]'}
    for name, text in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / name).chmod(0o755)
    one, other = (Program(tmp_path / name) for name in scripts)
    assert hardware.disagreements(one, other, ["same", "printing", "ending"]).keys() == {"printing", "ending"}
