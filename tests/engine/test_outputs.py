"""No link, wherever it is, costs users a file of their own."""

import pytest

OWN = "kernels/pregen/a.cu"
TEXT = 'extern "C" int demo_f() { return 1; }\n'


def generating(project, script):
    return project.write(OWN, TEXT).library(f"[[generators]]\nname = 'g'\nrun = '{script}'\ninputs = ['*.toml']\n")


LINKING_SCRIPTS = {
    "the folder itself": ("rmdir $KP_OUT; ln -s $PWD/pregen $KP_OUT", "build/gen/g/a.cu"),
    "a folder": ("ln -s $PWD/pregen $KP_OUT/sub", "build/gen/g/sub/a.cu"),
    "a file": ("ln -s $PWD/pregen/a.cu $KP_OUT", "build/gen/g/a.cu"),
    "a relative link": ("ln -sr pregen/a.cu $KP_OUT", "build/gen/g/a.cu"),
}


@pytest.mark.parametrize(("script", "published"), LINKING_SCRIPTS.values(), ids=LINKING_SCRIPTS)
def test_what_a_generator_links_to_is_copied(unbuilt, script, published):
    generating(unbuilt, script).doit("codegen:g")
    assert (unbuilt / published).read_text() == TEXT
    unbuilt.doit("clean")
    assert (unbuilt / OWN).read_text() == TEXT


def test_the_copy_follows_an_edit(unbuilt):
    generating(unbuilt, "ln -s $PWD/pregen/a.cu $KP_OUT").doit("codegen:g")
    assert unbuilt.doit("codegen:g").ran == set()
    assert f"{OWN} changed" in unbuilt.write(OWN, "// edited\n").doit("codegen:g")
    assert (unbuilt / "build/gen/g/a.cu").read_text() == "// edited\n"


def test_a_generator_that_fails_after_linking_loses_nothing(unbuilt):
    generating(unbuilt, "rmdir $KP_OUT; ln -s $PWD/pregen $KP_OUT; false").fails("codegen:g")
    assert (unbuilt / OWN).read_text() == TEXT


@pytest.mark.parametrize("link", ["build/gen/g", "build/gen/g/sub"])
def test_a_link_in_the_place_of_an_output_is_replaced_and_not_written_through(unbuilt, link):
    generating(unbuilt, "mkdir $KP_OUT/sub; echo new > $KP_OUT/sub/a.cu")
    (unbuilt / link).parent.mkdir(parents=True)
    (unbuilt / link).symlink_to(unbuilt / "kernels/pregen")
    unbuilt.doit("codegen:g")
    assert (unbuilt / "build/gen/g/sub/a.cu").read_text() == "new\n"
    assert unbuilt.contents("kernels/pregen") == {OWN: TEXT.encode()}


def test_build_itself_may_be_a_link_to_another_disk(unbuilt, tmp_path):
    (tmp_path / "scratch").mkdir()
    (unbuilt / "build").symlink_to(tmp_path / "scratch")
    generating(unbuilt, "echo new > $KP_OUT/b.cu; ln -s b.cu $KP_OUT/c.cu").doit("codegen:g")
    assert (tmp_path / "scratch/gen/g/c.cu").read_text() == "new\n"
    assert unbuilt.doit("codegen:g").ran == set()
