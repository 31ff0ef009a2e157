"""Files as people save them, and text that must stay text."""

import json
import os

import numpy as np
import pytest

from pipeline import PipelineError
from pipeline.model.library import matches, read_library
from pipeline.model.space import Defaults
from tests.support.projects import ADD, FILL, Project, kernel_file

NASTY = 'it\'s "q" */ $(touch pwned) `x` [red]\\n ??/ %s {{ x }} é\nsecond line'


def library(project):
    project.library("sources = ['src/*.cu']", archs="['8.0', '9.0a']").write("kernels/src/fill.cu", f"// cafe\n{FILL}")
    project.op(source="// cafe\n" + kernel_file("twice", ADD), dtypes=["float16", "float32"])
    return project.op("again", "// cafe\n" + kernel_file("again"), file="k.cu.j2")


@pytest.mark.slow
def test_untidy_files_in_an_untidy_folder_build_the_same_library(project, tmp_path, shared_cache):
    library(project).doit("tune=off")
    untidy = library(Project(tmp_path / "mön projet, $5", shared_cache))
    untidy.edit("kernels/library.toml", "['8.0', '9.0a']", "[8.0, 'SM_90A']")
    untidy.edit("kernels/twice/op.toml", '"float16", "float32"', '"Half", "FP32"')
    untidy.edit("kernels/twice/op.toml", '"twice(Tensor x) -> Tensor"', '"""\n twice (\n\tTensor  x)->Tensor """')
    for name, data in untidy.contents("kernels").items():
        saved = data.replace(b"cafe", b"caf\xe9").rstrip().replace(b"\n", b"\r\n")
        untidy.write(name, b"\xef\xbb\xbf" + saved)
    (untidy / "kernels").rename(tmp_path / "real kernels")
    (untidy / "kernels").symlink_to(tmp_path / "real kernels")
    (tmp_path / "link").symlink_to(untidy.root)
    untidy.root = tmp_path / "link"
    untidy.doit("tune=off")
    assert untidy.contents() == project.contents()


def test_reasons_values_and_file_names_come_out_unchanged(project):
    text = json.dumps(NASTY)
    source = kernel_file("twice", launch="KP_CHECK(n != 3, TEXT); kernel<<<n, 1, 0, stream>>>")
    project.op(source=source, dtypes=["float32", "float64"], tune=f"params = {{ TEXT = [{text}] }}")
    project.edit(
        "kernels/twice/op.toml", "[tune]", f"[[exclude]]\nwhen = {{ dtype = 'float64' }}\nreason = {text}\n[tune]"
    )
    project.op("off", top=f"disabled = {text}")
    name = "it's [red] a=b; (touch pwned) & *"
    run = project.sources(**{name: FILL}).doit()
    assert run.output.count(NASTY) == 2
    assert project.doit(f"compile:src/{name.replace('=', '%3D').replace('*', '%2A')}.cu").ran == set()

    demo = project.package()
    for function, x in [(demo.twice, np.ones(3, "f")), (demo.twice, np.ones(1)), (demo.off, np.ones(1))]:
        with pytest.raises((ValueError, RuntimeError)) as raised:
            function(x)
        assert str(raised.value).endswith(NASTY)

    assert (
        "nvcc can't take the path kernels/src/$(touch pwned).cu" in project.sources(**{"$(touch pwned)": FILL}).fails()
    )
    assert list(project.root.rglob("pwned")) == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[tune]", "[tune]\n#" + "x" * (1 << 20), "larger than the limit of 1 MiB"),
        ("[variants]", f"[variants]\nn = {list(range(10_001))}", "10,001 variants are over the limit"),
        (
            "[tune]",
            "[tune]\n" + "".join(f"params.P{i} = {list(range(10))}\n" for i in range(7)),
            "over the limit of 5,000,000",
        ),
    ],
    ids=["size", "variants", "combinations"],
)
def test_limits_are_refused_at_once(here, old, new, message):
    here.op().edit("kernels/twice/op.toml", old, new)
    with pytest.raises(PipelineError, match=f"kernels/twice/op.toml: .*{message}"):
        read_library()


def test_a_duplicate_op_and_an_empty_space_are_named(here):
    here.op(tune="params = { A = [1] }\nrestrictions = ['A > 1']")
    empty = "kernels/twice/op.toml: tune.restrictions: the restrictions allow nothing for"
    with pytest.raises(PipelineError, match=empty):
        Defaults(read_library().ops[0]).with_targets()
    here.op("other").edit("kernels/other/op.toml", "other(", "twice(")
    duplicate = "twice/op.toml: schema: duplicate name 'twice', which is taken by kernels/other/op.toml"
    with pytest.raises(PipelineError, match=duplicate):
        read_library()


LATIN_1 = os.fsdecode(b"caf\xe9")


def test_a_source_whose_name_is_not_utf8_is_named(here):
    here.sources(**{LATIN_1: FILL})
    with pytest.raises(PipelineError) as raised:
        read_library()
    assert (
        str(raised.value) == r"kernels/library.toml: sources: the path kernels/src/caf\xe9.cu is not UTF-8; rename it"
    )


def test_an_op_folder_whose_name_is_not_utf8_is_named(here):
    here.op()
    (here / "kernels/twice").rename(here / f"kernels/{LATIN_1}")
    with pytest.raises(PipelineError) as raised:
        read_library()
    assert str(raised.value) == r"the path kernels/caf\xe9 is not UTF-8; rename it"


def test_any_glob_refuses_a_folder_that_is_not_utf8(here):
    here.write(f"kernels/{LATIN_1}/table.txt", "")
    with pytest.raises(PipelineError, match=r"kernels/caf\\xe9/table.txt is not UTF-8"):
        matches("**/*.txt")


def test_a_file_that_nothing_matches_may_have_any_name(here):
    here.sources(café=FILL).write(f"kernels/src/{LATIN_1}.txt", "")
    assert [source.name for source in read_library().sources] == ["src/café.cu"]


def test_a_bad_version_is_located(here):
    here.op().library("version = 'one'")
    with pytest.raises(PipelineError, match=r"^kernels/library.toml: version: 'one' is not like 1.2.0"):
        read_library()


def test_hidden_files_are_neither_ops_nor_sources(here):
    here.sources(fill=FILL).op().write("kernels/src/._fill.cu", b"\0\5").write("kernels/.twice/op.toml", b"\0\5")
    library = read_library()
    assert [source.name for source in library.sources] == ["src/fill.cu"]
    assert [op.name for op in library.ops] == ["twice"]
