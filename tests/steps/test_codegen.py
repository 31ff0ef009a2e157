import re

import numpy as np
import pytest

from tests.support.projects import Project, kernel_file

TEMPLATE = """\
#include "op.h"
{% import "macros.j2" as m %}
/* a comment that
{% if BLOCK %}
   spans a block
{% endif %} */
{% for i in range(3) %}
constexpr int c{{ i }} = {{ m.twice(i) }};
{% endfor %}
#define TWO {% if true %}\\
  c1{% endif %}
LINE_12
""" + kernel_file("twice", "if (i < n) out[i] = TWO * x[i];")


@pytest.fixture
def templated(project):
    project.write("kernels/macros.j2", "{% macro twice(i) %}{{ 2 * i }}{% endmacro %}")
    return project.op(source=TEMPLATE.replace("LINE_12", ""), file="k.cu.j2", tune="params = { BLOCK = [64] }")


def test_output_is_the_same_in_any_folder_and_names_none(templated, tmp_path):
    templated.doit("codegen")
    other = Project(tmp_path / "elsewhere")
    for name, data in templated.contents("kernels").items():
        other.write(name, data)
    other.doit("codegen")
    generated = templated.contents("build/gen")
    assert generated == other.contents("build/gen")
    for name, data in generated.items():
        assert not re.search(rb'["<]/\w', data), name


def test_a_file_is_written_only_when_it_changes(templated):
    def stamps():
        return {path.name: path.stat().st_mtime_ns for path in (templated / "build/gen").rglob("*.*")}

    templated.doit("codegen")
    before = stamps()
    templated.edit("kernels/macros.j2", "2 * i", "3 * i")
    assert "kernels/macros.j2 changed" in templated.doit("codegen")
    assert [name for name, stamp in stamps().items() if stamp != before[name]] == ["k.cu"]


def test_a_template_builds_and_its_errors_name_its_own_lines(templated):
    templated.doit()
    assert templated.package().twice(np.float32([3])).tolist() == [6]
    for line, task, message in [
        ("int broken = nope;", "check:twice", 'kernels/twice/k.cu.j2(12): error: identifier "nope"'),
        ("{{ BLOK }}", "codegen:twice", "kernels/twice/k.cu.j2:12: 'BLOK' is undefined"),
        ("{% endfor %}", "codegen:twice", "kernels/twice/k.cu.j2:12: Encountered unknown tag 'endfor'"),
    ]:
        templated.write("kernels/twice/k.cu.j2", TEMPLATE.replace("LINE_12", line).encode())
        assert message in templated.fails("check").error(task)


def test_a_generator_reruns_for_its_script_its_inputs_and_the_architectures(project):
    script = (
        """for f in *.in; do echo "extern \\"C\\" int demo_${f%.in}() { return $(cat $f); }" > $KP_OUT/$f.cu; done"""
    )
    table = f"[[generators]]\nname = 'g'\nrun = '''{script}'''\ninputs = ['*.in']"
    project.write("kernels/a.in", "1").library(table).doit()
    assert project.doit().ran == set()
    assert "input kernels/b.in added" in project.write("kernels/b.in", "2").doit()
    assert "architecture sm_90 added" in project.doit("codegen", "archs=8.0 9.0")
    assert "the script changed" in project.library(table.replace("done", "done; true")).doit("codegen")

    (project / "kernels/a.in").unlink()
    project.doit()
    assert list(project.contents("build/gen")) == ["build/gen/g/b.in.cu"]
    functions = project.package("lib")._library.functions
    assert functions.demo_b() == 2
    assert not hasattr(functions, "demo_a")


def test_a_source_table_has_its_own_flags_and_architectures(project):
    project.write("kernels/host.cpp", 'extern "C" int demo_host() { return 7; }')
    project.write("kernels/hopper.cu", "#if !OWN || (__CUDA_ARCH__ && !__CUDA_ARCH_FEAT_SM90_ALL)\n#error\n#endif\n")
    project.write("kernels/future.cu", "#error\n")
    entries = "{ glob = 'hopper.cu', archs = '9.0a', nvcc_flags = ['-DOWN'] }, { glob = 'future.cu', archs = '12.0+' }"
    run = project.library(f"sources = ['host.cpp', {entries}]", archs="'8.0 9.0'").doit()
    assert "skipped: compile:future.cu: it needs archs = '12.0+'" in run
    assert project.package("lib")._library.functions.demo_host() == 7


def generated(project, inputs=""):
    project.library(f"[[generators]]\nname = 'table'\nrun = 'sh gen.sh 2> log > $KP_OUT/table.cu'\n{inputs}")
    return project.write("kernels/gen.sh", "echo int a = $(cat value)';'").write("kernels/value", "1")


def test_a_generator_without_inputs_always_runs_and_only_new_output_is_compiled(project):
    generated(project).doit("link")
    assert project.doit("link").ran == {"codegen:table"}
    assert "link" in project.write("kernels/value", "2").doit("link").ran
    assert (project / "build/gen/table/table.cu").read_text() == "int a = 2;\n"


def test_a_generator_with_inputs_also_runs_for_a_file_that_its_script_names(project):
    generated(project, "inputs = ['value']").doit("codegen")
    assert project.doit("codegen").ran == set()
    assert "kernels/gen.sh changed" in project.edit("kernels/gen.sh", "int a", "int b").doit("codegen")
    assert (project / "build/gen/table/table.cu").read_text() == "int b = 1;\n"
    project.edit("kernels/library.toml", "gen.sh", "gen.sh ${MODE:-}").doit("codegen", env={"MODE": "one"})
    assert "the variable MODE changed" in project.doit("codegen", env={"MODE": "two"})
