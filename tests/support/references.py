"""References that are loaded in the test's own process, from the working folder."""

from pathlib import Path
from textwrap import dedent

from pipeline.verify.reference import Reference


def write(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(dedent(text).lstrip())


def load(text, op="add"):
    path = Path("kernels", op, "reference.py")
    write(path, text)
    return Reference(path)
