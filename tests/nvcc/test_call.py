"""What kp-nvcc makes of a command line."""

from pathlib import Path

import pytest

from pipeline.nvcc.call import parse, relative
from pipeline.nvcc.plan import Uncacheable


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_outputs_are_named_after_the_source():
    call = parse(["-cubin", "src/k.cu", "-MD"])
    assert call.output == Path("k.cubin")
    assert call.depfile == Path("k.d")


def test_options_that_only_name_outputs_stay_out_of_the_key():
    call = parse(["-c", "k.cu", "-o", "a.o", "-MD", "-MP", "-MF", "b.d", "-MT", "c", "-Xcompiler", "-MP"])
    assert call.args == ["-c", "k.cu", "-MD", "-Xcompiler", "-MP"]
    assert call.target == "c"
    assert call.phony


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("k.cu", "link or other phase"),
        ("-c -ptx k.cu", "link or other phase"),
        ("-c -E k.cu", "link or other phase"),
        ("-c a.cu b.cu", "not one source and one output"),
        ("-c k.cu -o -", "output is not a file"),
        ("-c k.cu -MD -MF missing/k.d", "output is not a file"),
    ],
)
def test_other_calls_are_refused_under_a_reason(line, reason):
    with pytest.raises(Uncacheable, match=reason):
        parse(line.split())


def test_only_paths_that_nvcc_opens_become_relative():
    base = Path.cwd()
    args = [f"{base}/k.cu", f"-I{base}/a,/usr/b", "-include", f"{base}/c.h", f"-DHOME={base}/d"]
    assert relative(args, str(base)) == ["k.cu", "-Ia,/usr/b", "-include", "c.h", f"-DHOME={base}/d"]
