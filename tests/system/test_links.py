import os

import pytest

from pipeline.errors import PipelineError
from pipeline.system import files


@pytest.fixture
def theirs(tmp_path):
    (tmp_path / "theirs/deep").mkdir(parents=True)
    (tmp_path / "theirs/deep/a.cu").write_text("a")
    return tmp_path / "theirs"


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.mark.parametrize(("target", "copy"), [("../theirs", "link/deep/a.cu"), ("../theirs/deep/a.cu", "link")])
def test_a_link_becomes_a_copy(out, theirs, target, copy):
    (out / "link").symlink_to(target)
    assert files.copy_linked_files(out) == [theirs / "deep/a.cu"]
    assert (out / copy).read_text() == "a"
    assert not (out / copy).samefile(theirs / "deep/a.cu")


def test_a_link_in_a_linked_folder_is_left_as_it_was(out, theirs):
    (theirs / "b.cu").symlink_to("deep/a.cu")
    (out / "link").symlink_to(theirs)
    files.copy_linked_files(out)
    assert (out / "link/b.cu").read_text() == "a"
    assert (theirs / "b.cu").is_symlink()


@pytest.mark.parametrize(("target", "cause"), [("nowhere", "neither"), ("link", "neither"), ("..", "holds that link")])
def test_a_link_that_cannot_be_copied_is_named(out, target, cause):
    (out / "link").symlink_to(target)
    with pytest.raises(PipelineError, match=f"link is a link to {target}, which .*{cause}"):
        files.copy_linked_files(out)


def test_a_loop_in_a_linked_folder_ends(out, theirs):
    (theirs / "deep/up").symlink_to(theirs)
    (out / "link").symlink_to(theirs)
    with pytest.raises(PipelineError, match="holds that link"):
        files.copy_linked_files(out)


def test_a_pipe_is_refused_since_reading_it_would_hang(out):
    os.mkfifo(out / "pipe")
    with pytest.raises(PipelineError, match="pipe is neither a file nor a folder"):
        files.copy_linked_files(out)
