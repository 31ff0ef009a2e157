"""Ordinary mistakes outside any task. `Project.attempt` fails any run that prints a traceback."""

import os
import signal
import subprocess

import pytest

CHATTY = "[[generators]]\nname = 'g'\nrun = 'echo hello; touch $KP_OUT/g.h'\n"


@pytest.mark.parametrize("words", [["codegen:g"], ["list", "--all"], ["cache-stats"], ["help", "link"]], ids=" ".join)
def test_a_closed_pipe_ends_doit_in_silence(unbuilt, words):
    reader, writer = os.pipe()
    os.close(reader)
    with unbuilt.library(CHATTY).start(*words, stdout=writer, stderr=subprocess.PIPE) as child:
        os.close(writer)
        _, printed = child.communicate(timeout=60)
    assert printed == ""
    assert child.returncode == 128 + signal.SIGPIPE


def test_the_build_after_a_closed_pipe_is_whole(unbuilt):
    with unbuilt.library(CHATTY).start("codegen:g") as child:
        child.stdout.close()
    unbuilt.doit("codegen:g")
    assert (unbuilt / "build/gen/g/g.h").exists()


def test_output_to_a_full_disk_is_an_error(unbuilt):
    with open("/dev/full", "w") as full, unbuilt.library(CHATTY).start(stdout=full, stderr=subprocess.PIPE) as child:
        _, printed = child.communicate(timeout=60)
    assert printed == "error: cannot write the output: No space left on device\n"
    assert child.returncode == 1


def test_an_output_file_that_cannot_be_opened_is_named(unbuilt):
    assert "missing/log: No such file" in unbuilt.library(CHATTY).fails("-o", "missing/log")


def test_a_generated_file_may_have_any_name(unbuilt):
    unbuilt.library("""[[generators]]\nname = 'g'\nrun = "touch $KP_OUT/$'caf\\\\xe9.h'"\n""")
    unbuilt.edit("kernels/library.toml", "run =", "inputs = ['*.toml']\nrun =").doit("codegen:g")
    assert os.listdir(bytes(unbuilt / "build/gen/g")) == [b"caf\xe9.h"]
    assert unbuilt.doit("codegen:g").ran == set()
