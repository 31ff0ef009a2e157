import json
import os
import py_compile
import sys
import zipfile
from pathlib import Path

import pytest

from pipeline.errors import PipelineError
from pipeline.store.inputs import Checker, existing, is_settled
from tests.support.references import load, write

pytestmark = pytest.mark.usefixtures("root")

# Where a module lies, and a statement that gets its `value`.
ROUTES = {
    "beside it": ("kernels/add/helper.py", "from helper import value"),
    "in kernels": ("kernels/helper.py", "from helper import value"),
    "in the root": ("helper.py", "from helper import value"),
    "of another op": ("kernels/sub/helper.py", "from sub.helper import value"),
    "another op's reference": ("kernels/sub/reference.py", "from kernels.sub.reference import value"),
    "a package": ("kernels/helper/__init__.py", "from helper import value"),
    "a namespace package": ("kernels/add/deep/er/helper.py", "from deep.er.helper import value"),
    "on a relative path": ("my-tools/helper.py", "sys.path.insert(0, 'my-tools'); from helper import value"),
    "outside the project": ("../shared/helper.py", "sys.path.append('../shared'); from helper import value"),
    "after changing folder": ("helper.py", "os.chdir('/'); from helper import value"),
    "by name": ("helper.py", "value = importlib.import_module('helper').value"),
    "by a library": ("helper.py", "import pydoc; value = pydoc.locate('helper.value')"),
    "by path": (
        "../helper.py",
        "spec = importlib.util.spec_from_file_location('any', '../helper.py'); "
        "module = importlib.util.module_from_spec(spec); spec.loader.exec_module(module); value = module.value",
    ),
    "run": ("tools/helper.py", "import runpy; value = runpy.run_path('tools/helper.py')['value']"),
    "named like a loaded module": ("kernels/add/json.py", "from json import value"),
    "named like a loaded submodule": ("kernels/json/decoder.py", "from kernels.json.decoder import value"),
    "named like us": ("kernels/add/pipeline.py", "value = importlib.import_module('pipeline').value"),
}
each_route = pytest.mark.parametrize(("path", "statement"), ROUTES.values(), ids=ROUTES)


def getting(statement, op="add"):
    """A reference that has been called, and imported only then."""
    reference = load(f"import importlib.util, os, sys\ndef reference():\n    {statement}\n    return value\n", op)
    reference.call("reference")
    return reference


def answer(reference):
    return reference.call("reference")


@each_route
def test_a_module_is_imported_and_its_change_noticed(path, statement):
    write(path, "value = 1")
    reference = getting(statement)
    assert answer(reference) == 1
    assert Checker().changes(reference.inputs) == []
    write(path, "value = 2")
    assert Checker().changes(reference.inputs) == [f"{path} changed"]


@each_route
def test_stale_bytecode_is_not_trusted(path, statement):
    write(path, "value = 1")
    py_compile.compile(path, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    before = os.stat(path)
    write(path, "value = 2")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert answer(getting(statement)) == 2


@pytest.mark.parametrize("path", ["helper.py", "helper/__init__.py", "json.py"])
def test_two_ops_each_have_their_own_module_of_a_name(path):
    statement = f"from {Path(path).parts[0].removesuffix('.py')} import value"
    write(f"kernels/add/{path}", "value = 1")
    write(f"kernels/sub/{path}", "value = 2")
    references = [getting(statement, op) for op in ("add", "sub")]
    assert list(map(answer, references)) == [1, 2]


def test_two_ops_each_have_their_own_part_of_a_namespace_package():
    write("kernels/ref/common.py", "from . import impl\nvalue = impl.value")
    write("kernels/add/ref/impl.py", "value = 1")
    write("kernels/sub/ref/impl.py", "value = 2")
    references = [getting("from ref.common import value", op) for op in ("add", "sub")]
    assert list(map(answer, references)) == [1, 2]


def test_what_another_op_imported_first_is_an_input_too():
    write("helper.py", "from inner import value")
    write("inner.py", "value = 1")
    getting("from helper import value", "sub")
    assert "inner.py" in existing(getting("from helper import value").inputs)


def test_another_ops_module_is_out_of_reach():
    write("tools/helper.py", "value = 1")
    getting("sys.path.insert(0, 'tools'); from helper import value", "sub")
    with pytest.raises(PipelineError, match="No module named 'helper'"):
        getting("from helper import value")


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("helper", "kernels/helper.py", "kernels/add/helper.py"),
        ("helper", "helper.py", "kernels/helper.py"),
        ("helper", "kernels/helper.py", "kernels/helper/__init__.py"),
        ("ref.impl", "kernels/ref/impl.py", "kernels/add/ref/impl.py"),
        ("ref.impl", "kernels/ref/impl.py", "kernels/ref/__init__.py"),
        ("ref.impl", "kernels/ref/impl.py", "kernels/ref/impl/__init__.py"),
        ("ref.impl", "kernels/ref/impl.py", "ref.py"),
        ("ref.impl", "kernels/ref/other.py", "kernels/ref/impl.py"),
        ("ref.impl", "other.py", "ref/impl.py"),
        ("helper", "other.py", "helper.py"),
        ("json", "other.py", "kernels/add/json.py"),
        ("numpy", "other.py", "kernels/numpy/__init__.py"),
    ],
)
def test_a_file_that_would_now_be_imported_is_noticed(name, old, new):
    write(old)
    reference = load(f"try:\n    import {name}\nexcept ImportError:\n    pass\ndef reference(): pass")
    assert Checker().change(reference.inputs) is None
    write(new)
    assert Checker().change(reference.inputs).endswith(" appeared")


@pytest.mark.parametrize("path", ["kernels/add/notes.py", "helper.py", "kernels/json/op.toml"])
def test_a_file_that_would_not_be_imported_is_no_change(path):
    write("kernels/helper.py", "value = 1")
    reference = getting("import json; from helper import value")
    write(path)
    assert Checker().change(reference.inputs) is None


def test_an_archive_is_an_input():
    with zipfile.ZipFile("tools.zip", "w") as archive:
        archive.writestr("helper.py", "value = 1")
    reference = getting("sys.path.insert(0, os.path.abspath('tools.zip')); from helper import value")
    assert existing(reference.inputs) == {"kernels/add/reference.py", "tools.zip"}


def test_the_path_that_it_extended_holds_for_later_calls():
    write("tools/helper.py", "value = 1")
    reference = load("import sys\nsys.path.append('tools')\ndef reference():\n    return __import__('helper').value")
    assert answer(reference) == 1


def test_the_workers_own_imports_are_as_they_were():
    write("kernels/add/json.py", "value = 1")
    path = list(sys.path)
    getting("sys.path.append('tools'); from json import value")
    assert sys.modules["json"] is json
    assert "json.decoder" in sys.modules
    assert "reference" not in sys.modules
    assert sys.path == path


def test_an_op_named_like_one_of_pythons_modules_does_not_hide_it():
    write("kernels/json/op.toml")
    write("kernels/json/__init__.py")
    assert answer(getting("import json as value")) is json


@pytest.fixture
def installed(monkeypatch, root):
    """The file of a package in an environment inside the project."""
    folder = root / ".venv/lib/python3/site-packages"
    monkeypatch.syspath_prepend(folder)
    yield folder / "library.py"
    sys.modules.pop("library", None)


def test_an_environment_in_the_project_is_not_the_users(installed):
    write(installed, "value = object()")
    first, second = (getting("from library import value", op) for op in ("add", "sub"))
    assert answer(first) is answer(second)
    assert existing(first.inputs) == {"kernels/add/reference.py"}


def test_a_file_that_the_user_never_imports_hides_nothing_from_a_library(installed):
    write(installed, "import json as value")
    write("kernels/add/json.py")
    assert answer(getting("from library import value")) is json


def test_a_module_that_a_library_generates_is_no_input(installed, tmp_path):
    write(
        installed,
        f"""
        import pathlib, sys
        pathlib.Path("{tmp_path}/generated.py").write_text("value = 1")
        sys.path.append("{tmp_path}")
        from generated import value
        del sys.modules["generated"]
        """,
    )
    assert is_settled(getting("from library import value").inputs)


def test_a_helper_that_imports_reference_gets_the_running_one():
    write("kernels/helper.py", "import reference")
    assert answer(load("import helper\ndef reference():\n    return helper.reference.reference is reference"))


def test_its_classes_can_be_found_by_their_module():
    reference = load(
        """
        from __future__ import annotations
        import dataclasses, enum, pickle, typing
        class Mode(enum.Enum):
            FAST = 1
        @dataclasses.dataclass
        class Config:
            mode: Mode = Mode.FAST
        def reference():
            return pickle.loads(pickle.dumps(Config())) == Config(), typing.get_type_hints(Config) == {"mode": Mode}
        """
    )
    load("def reference(): pass", "sub")
    assert answer(reference) == (True, True)


def test_a_failed_import_shows_only_the_users_lines():
    write("kernels/helper.py", "import missing")
    with pytest.raises(PipelineError) as raised:
        load("import helper")
    assert str(raised.value).count('File "') == 2
