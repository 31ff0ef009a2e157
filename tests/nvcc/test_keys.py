"""Whatever changes a stage's key is a key input that `doit why` names."""

from pathlib import Path

import msgspec
import pytest

from pipeline.nvcc import compile_log, dryrun, environment, keys
from pipeline.nvcc.keys import Site
from pipeline.nvcc.plan import CICC, FATBINARY, PREPROCESS, PTXAS
from pipeline.nvcc.staged_call import causes
from pipeline.system import files
from pipeline.system.substitution import Substitution

SITE = Site("tools", Path("/keep"), base=None, folder="/work", roots=Substitution(), source="k.cu", measure=False)


def listing(archs, stem="k", cicc="", ptxas=""):
    """The device side of what `nvcc --dryrun` prints."""
    lines = []
    for number, arch in enumerate(archs):
        name = f"/keep/{stem}{number}"
        lines += [
            f"gcc -D__CUDA_ARCH__={arch}0 -E -x c++ k.cu -o {name}.ii",
            f"cicc -arch compute_{arch} {cicc} {name}.ii -o {name}.ptx",
            f"ptxas -arch=sm_{arch} {ptxas} {name}.ptx -o {name}.cubin",
        ]
    images = [f"--image=sm={arch},file=/keep/{stem}{number}.cubin" for number, arch in enumerate(archs)]
    lines.append(f"fatbinary {' '.join(images)} --create=/keep/{stem}.fatbin")
    return "".join(f"#$ {line}\n" for line in lines)


def key_inputs(kind, archs=(90,), digests=None, recorded=None, site=None, **options):
    """Of the last stage of a kind. Every file has the same digest, but for those in `digests`."""
    plan = dryrun.parse(listing(archs, **options), "/keep")
    stage = [stage for stage in plan.stages if stage.kind == kind][-1]
    every = dict.fromkeys(stage.reads, "same") | (digests or {})
    return keys.key_inputs(stage, plan, msgspec.structs.replace(SITE, **site or {}), every, recorded or {})


def assert_named(old, new, cause):
    assert keys.key(new) != keys.key(old)
    saved = compile_log.decode(files.pack(compile_log.CompileLog({"stage": old}))).keys["stage"]
    assert causes(saved, old) == ""
    assert cause in causes(saved, new)


LINES = {"cicc": "--generate-line-info"}
CHANGES = {
    "toolchain changed": (CICC, {}, {"site": {"toolchain_id": "other"}}),
    "option -O1 added": (PTXAS, {}, {"ptxas": "-O1"}),
    "option changed": (PTXAS, {"ptxas": "-O1 -O2"}, {"ptxas": "-O2 -O1"}),
    "the .ii file from preprocess changed": (CICC, {}, {"digests": {"/keep/k0.ii": "other"}}),
    "the .cubin file from ptxas sm_80 added": (FATBINARY, {}, {"archs": (80, 90)}),
    "the list of input files changed": (FATBINARY, {"archs": (80, 90)}, {"archs": (90, 80)}),
    "the working folder changed": (PREPROCESS, {}, {"site": {"folder": "/elsewhere"}}),
    "the report of kernels' resources added": (PTXAS, {}, {"site": {"measure": True}}),
    "line information relative to the base folder added": (PTXAS, LINES, LINES | {"site": {"base": "/work"}}),
    "temporary file other0.ptx added": (PTXAS, LINES, LINES | {"stem": "other"}),
    "the time or size of k.cu changed": (PTXAS, {"recorded": {"k.cu": "1 9"}}, {"recorded": {"k.cu": "2 9"}}),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_a_change_gives_another_key_and_is_named(cause):
    kind, before, after = CHANGES[cause]
    assert_named(key_inputs(kind, **before), key_inputs(kind, **after), cause)


@pytest.mark.parametrize("name", environment.HOST)
def test_so_does_a_variable_of_the_host_compiler(monkeypatch, name):
    monkeypatch.delenv(name, raising=False)
    old = key_inputs(PREPROCESS)
    monkeypatch.setenv(name, "")
    assert_named(old, key_inputs(PREPROCESS), f"the variable {name} added")


@pytest.mark.parametrize("options", [LINES, {"cicc": "-g", "site": {"base": "/work"}}])
def test_so_does_the_folder_where_it_is_recorded(monkeypatch, tmp_path, options):
    old = key_inputs(CICC, **options)
    monkeypatch.chdir(tmp_path)
    moved = options | {"site": options.get("site", {"folder": str(tmp_path)})}
    assert_named(old, key_inputs(CICC, **moved), "the folder in debug information changed")


@pytest.mark.parametrize("path", ["/keep/k0.cubin", "/keep/k1.cubin"])
def test_two_files_from_stages_of_one_name_both_count(path):
    old = key_inputs(FATBINARY, (90, 90))
    assert_named(old, key_inputs(FATBINARY, (90, 90), {path: "other"}), "the .cubin file from ptxas sm_90")


@pytest.mark.parametrize("kind", [CICC, PTXAS])
def test_a_key_is_the_same_among_more_architectures(kind):
    assert keys.key(key_inputs(kind, (80, 86, 90))) == keys.key(key_inputs(kind, (90,)))


def test_an_alias_never_lies_where_outputs_do():
    assert keys.alias_key(key_inputs(CICC)) != keys.key(key_inputs(CICC))
