"""A build notices the headers that it read, and those that would shadow them."""

import os

from tests.support.projects import FILL


def test_a_header_whose_name_is_not_utf8_is_tracked(cold):
    name = os.fsdecode(b"caf\xe9.h")
    cold.sources("include_dirs = ['include']")
    cold.write("kernels/src/fill.cu", os.fsencode(f'#include "{name}"\n{FILL.replace("1.0f", "VALUE")}'))
    cold.write(f"kernels/include/{name}", "#define VALUE 1.0f\n")
    cold.doit("compile")
    assert cold.doit("-a", "compile").stages("run") == {}
    before = cold.contents("build/src")

    cold.write(f"kernels/src/{name}", "#define VALUE 2.0f\n")
    cold.doit("compile")
    assert cold.contents("build/src") != before
