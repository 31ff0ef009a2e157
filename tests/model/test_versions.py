import subprocess
import sys

import pytest

from pipeline import PipelineError
from pipeline.model import library


@pytest.mark.parametrize("text", ["0.0.0", "1", "2024.01", "1.2.0rc1", "1.2.post1.dev2", "1.02b01+cu130.007"])
def test_a_usual_spelling_is_kept(text):
    assert library.parse_version(text) == text


@pytest.mark.parametrize(
    ("text", "normal"), [("1.2-RC1", "1.2rc1"), ("v1.2", "1.2"), ("1.2+CU-130", "1.2+cu.130"), ("1.2-3", "1.2.post3")]
)
def test_another_spelling_is_normalized(text, normal):
    assert library.parse_version(text) == normal


@pytest.mark.parametrize("text", ["", "one", "1..2", "1.2/3", "1.2+"])
def test_what_pip_would_refuse_is_refused(text):
    with pytest.raises(PipelineError, match="is not like"):
        library.parse_version(text)


def test_a_usual_spelling_does_not_import_packaging():
    code = "import sys; from pipeline.model import library; library.parse_version('1.2.3'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "packaging.version" not in modules
