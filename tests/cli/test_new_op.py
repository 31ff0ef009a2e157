"""`kp-init --op SCHEMA`."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given

from pipeline.cli.kp_init import op_texts
from pipeline.model import schema
from tests.support.schemas import schemas

KP_INIT = Path(sys.executable).with_name("kp-init")

SCHEMA = "_C::pad.out(Tensor! out, Tensor in, int[2] sides, str mode='a\"b', *, Scalar lambda=0) -> (Tensor, int)"


def kp_init(folder, text):
    return subprocess.run([KP_INIT, "--op", text], cwd=folder, capture_output=True, text=True)


def test_the_folder_builds_as_far_as_its_blanks(project):
    assert kp_init(project / "kernels", SCHEMA).stdout.startswith("Wrote op.toml, pad_out.cu, reference.py in pad_out.")
    assert "shapes.out: fill in its sizes" in project.fails("check")

    project.edit("kernels/pad_out/op.toml", '"?"', "4")
    assert "pad_out has no reference yet" in project.fails("tune")

    project.edit("kernels/pad_out/reference.py", "raise", "return in_, 0  #")
    assert "pad_out is not written yet" in project.fails("tune")


@given(schemas())
def test_any_schema_gives_files_that_agree(text):
    parsed = schema.parse(text)
    texts = op_texts(parsed)
    table = tomllib.loads(texts["op.toml"])
    assert schema.parse(table["schema"]) == parsed
    assert list(table.get("shapes", ())) == [tensor.name for tensor in parsed.tensors]

    module = {}
    exec(texts["reference.py"], module)
    with pytest.raises(NotImplementedError):
        module["reference"](**{argument.name: None for argument in parsed.arguments})


def test_an_op_that_is_there_is_left_alone(unbuilt):
    before = unbuilt.op("twice").contents("kernels")
    done = kp_init(unbuilt.root, "twice(Tensor y) -> ()")
    assert done.returncode != 0
    assert "kernels/twice already exists" in done.stderr
    assert unbuilt.contents("kernels") == before


def test_a_bad_schema_writes_nothing(unbuilt):
    assert "the type Device is not supported" in kp_init(unbuilt.root, "f(Device d) -> ()").stderr
    assert not (unbuilt / "kernels/f").exists()


def test_it_needs_a_project(tmp_path):
    assert "there is no kernels/library.toml here or above" in kp_init(tmp_path, SCHEMA).stderr
