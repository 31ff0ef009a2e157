ADDRESS_SPACE = 8 << 30


def test_a_check_that_is_too_large_is_named(project):
    project.launcher = ["prlimit", f"--as={ADDRESS_SPACE}"]
    output = project.op(n=10**12, top="large = true").fails("tune").output
    assert "kernels/twice/op.toml: checks: n=1000000000000 needs more memory than there is" in output


def test_it_is_refused_from_its_shapes_before_anything_is_made(project):
    project.launcher = ["prlimit", f"--as={ADDRESS_SPACE}"]
    project.op(n=2**28).edit("kernels/twice/reference.py", "def ", "def inputs(rng, n):\n    open('made', 'w')\ndef ")
    assert "needs more memory than there is" in project.fails("tune")
    assert not (project / "made").exists()


def test_a_change_to_a_file_that_compare_reads_verifies_again(project):
    compare = (
        "def compare(got, want, arguments):\n    return bool(got['out'].any()) and open('ver' + 'dict').read() == 'y'\n"
    )
    project.op().edit("kernels/twice/reference.py", "def ", f"{compare}def ").write("verdict", "y").doit()
    assert "compare() rejects it" in project.write("verdict", "n").fails()


def test_a_reference_that_changes_folder_still_verifies(project):
    project.op().edit("kernels/twice/reference.py", "import numpy", "import os\nos.chdir('/')\nimport numpy")
    assert "twice tried 1 on emulator: 1 passed" in project.doit()
    assert project.doit().ran == set()
