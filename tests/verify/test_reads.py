from pathlib import Path

import pytest

from pipeline.verify import reads
from tests.support.references import write

pytestmark = pytest.mark.usefixtures("root")


@pytest.mark.parametrize("path", ["helper.py", "kernels/add/ref/impl.py", "my-tools/build/fast.so", ".tools/helper.py"])
def test_a_module_anywhere_in_the_project_is_listed(path):
    write(path)
    assert reads.in_project() == [Path(path)]


@pytest.mark.parametrize(
    "paths",
    [
        ["kernels/add/add.cu"],
        ["build/lib/demo/__init__.py"],
        ["kernels/__pycache__/helper.cpython-311.pyc"],
        ["env/pyvenv.cfg", "env/bin/activate_this.py"],
        ["prefix/lib/site-packages/library.py"],
    ],
)
def test_what_is_not_the_users_source_is_left_out(paths):
    for path in paths:
        write(path)
    assert reads.in_project() == []


def test_links_are_followed_but_not_in_a_circle(root):
    write("../shared/helper.py")
    Path("linked").symlink_to("../shared")
    Path("../shared/back").symlink_to(root)
    assert reads.in_project() == [Path("linked/helper.py")]
