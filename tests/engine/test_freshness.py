"""When a task runs again, and what doit's own commands say of that."""

import os
import re
import shutil

import numpy as np

from tests.support.projects import FILL, NVCC


def test_one_command_builds_everything_and_then_nothing(small):
    first = small.doit()
    chain = {f"{kind}:twice" for kind in ("codegen", "check", "compile", "tune", "dispatch", "verify")}
    plain = {"codegen:table", "compile:table", "compile:src/fill.cu", "compile:src/uses.cu"}
    assert first.ran == chain | plain | {"_device", "link"}
    assert small.package().twice(np.float32([1, 2])).tolist() == [2, 4]

    again = small.doit("debug=1")
    assert again.ran == set()
    assert "$ " not in again
    assert "nothing to do" in again

    for path in (small / "kernels").rglob("*"):
        os.utime(path)
    assert small.doit().ran == set()
    assert "untuned" not in first  # it has no params
    assert "untuned" not in again


def test_only_what_a_change_reaches_is_rebuilt(small):
    small.doit()
    small.write("kernels/value.txt", "#define VALUE 2\n")
    run = small.doit("compile")
    assert run.ran == {"codegen:table", "compile:table", "compile:src/uses.cu"}
    assert "(kernels/value.txt changed)" in run
    small.doit()

    small.edit("kernels/twice/reference.py", "2 * x", "x + x")
    assert small.doit().ran == {"tune:twice", "verify:twice", "link"}

    before = (small / "kernels/twice/two.h").stat()
    small.edit("kernels/twice/two.h", "2", "3")
    os.utime(small / "kernels/twice/two.h", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "gave a wrong answer" in small.fails().error("tune:twice")


def test_flags_and_the_toolchain_count(project, tmp_path):
    project.sources("nvcc_flags = []", fill=FILL).doit("compile")
    project.sources('nvcc_flags = ["-O3"]')
    assert "compile:src/fill.cu  (flag -O3 added)" in project.doit("compile")
    wrapper = tmp_path / "nvcc"
    wrapper.write_text(f'#!/bin/sh\nexec {NVCC} -DWRAPPED "$@"\n')
    wrapper.chmod(0o755)
    assert "(toolchain changed)" in project.doit("compile", f"nvcc={wrapper}")


def test_list_info_forget_and_clean_tell_the_truth(small):
    def statuses():
        rows = re.findall(r"^(\w) (\S+)", small.doit("list", "--all", "--status").output, re.M)
        return {name for status, name in rows if status == "R" and (":" in name or name == "link")}

    assert "not built yet" in small.fails("info", "codegen:twice")
    assert not (small / "build").exists()
    small.doit()
    assert statuses() == set()
    assert "up-to-date" in small.doit("info", "link")

    small.edit("kernels/src/fill.cu", "1.0f", "2.0f")
    assert statuses() == {"compile:src/fill.cu", "tune:twice", "dispatch:twice", "verify:twice", "link"}
    assert "kernels/src/fill.cu changed" in small.fails("info", "compile:src/fill.cu")
    small.doit()

    small.doit("forget", "check")
    assert small.doit().ran == {"check:twice"}

    small.doit("clean", "--dry-run")
    assert statuses() == set()
    small.doit("clean", "link")
    assert statuses() == {"link"}
    small.doit("clean")
    assert {path.name for path in (small / "build").iterdir()} == {".state"}
    assert (small / "kernels/value.txt").exists()


def test_a_removed_op_or_source_leaves_nothing_behind(small):
    small.op("other").doit()
    shutil.rmtree(small / "kernels/other")
    (small / "kernels/src/fill.cu").unlink()
    small.doit("forget")
    small.doit()
    assert [path for path in (small / "build").rglob("*") if re.search("other|fill", path.name)] == []
    library = (small / "build/lib/demo/libdemo.so").read_bytes()
    assert b"demo_twice" in library
    assert b"demo_other" not in library
    assert b"demo_fill" not in library
