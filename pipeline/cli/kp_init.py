"""`kp-init NAME`: a new project. `kp-init --op SCHEMA`: a new op in this one."""

import argparse
import json
import os
import re
import shlex
from pathlib import Path

from pipeline.cli import program
from pipeline.codegen import cpp
from pipeline.codegen.renderer import render
from pipeline.errors import PipelineError
from pipeline.model import library, schema, tune_table
from pipeline.model.argument import Argument, Kind
from pipeline.model.names import check_name
from pipeline.model.op import Op
from pipeline.model.schema import Schema
from pipeline.system import files

_LONGEST_LINE = 100
_EXAMPLES: dict[Kind, object] = {Kind.INT: 1, Kind.FLOAT: 1.0, Kind.BOOL: False, Kind.STR: "", Kind.DTYPE: "float32"}

_STARTER = Path(__file__).with_name("starter")


def write_op(text: str) -> None:
    parsed = schema.parse(text)
    folder = Path(os.path.relpath(_project() / library.KERNELS / parsed.name))
    if folder.exists():
        raise PipelineError(f"{folder} already exists")
    written = op_texts(parsed)
    files.write_all(folder, written)
    print(f"Wrote {', '.join(written)} in {folder}.")
    print("Fill in the shapes and the checks, the method's body and the reference. Then run doit.")


def op_texts(parsed: Schema) -> dict[str, str]:
    """By their files' names."""
    op = _outline(parsed)
    scalars = [argument for argument in parsed.arguments if not argument.is_tensor and not argument.has_default]
    check = ", ".join(f"{argument.name} = {_toml(_example(argument))}" for argument in scalars)
    positional = [argument.name for argument in parsed.arguments if not argument.keyword_only]
    keywords = [argument.name for argument in parsed.arguments if argument.keyword_only]
    parameters = [*positional, "*", *keywords] if keywords else positional
    return {
        "op.toml": render("new_op.toml", op=op, schema=_toml(str(parsed)), check=check),
        op.source.name: render("new_op.cu", op=op, signature=_wrapped(cpp.signature(op))),
        "reference.py": render("new_reference.py", op=op, parameters=parameters),
    }


def _project() -> Path:
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / library.FILE).is_file():
            return folder
    raise PipelineError(f"there is no {library.FILE} here or above; `kp-init NAME` writes a project")


def _outline(parsed: Schema) -> Op:
    """As much of an op as the method's signature depends on."""
    # An axis can't have an argument's name, unless that is a ScalarType, which the method would then not get.
    axis = parsed.free_name("dtype")
    return Op(
        schema=parsed,
        folder=Path(),
        source=Path(f"{parsed.name}.cu"),
        shapes={},
        dtypes={tensor.name: axis for tensor in parsed.tensors},
        strided=(),
        axes={axis: ("float32",)} if parsed.tensors else {},
        variants=(),
        excluded=(),
        targets=(),
        nvcc_flags=(),
        checks=(),
        rtol=None,
        atol=None,
        no_emulator={},
        no_race_check=None,
        tuning=tune_table.NONE,
    )


def _wrapped(signature: str) -> str:
    if len(signature) <= _LONGEST_LINE:
        return signature
    return signature.replace("(", "(\n    ", 1).replace(", ", ",\n    ")


def _example(argument: Argument) -> object:
    item = _EXAMPLES[argument.kind]
    return [item] * (argument.length or 1) if argument.is_list else item


def _toml(value: object) -> str:
    """JSON spells strings, numbers and lists as TOML does."""
    return json.dumps(value, ensure_ascii=False)


def main() -> int:
    return program.run(_main, error_prefix="error")


def _main() -> int:
    parser = argparse.ArgumentParser(prog="kp-init", description="Writes a small working project, or adds an op.")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("folder", metavar="NAME", type=Path, nargs="?", help="the new folder, which names the library")
    what.add_argument("--op", metavar="SCHEMA", help="inside a project, write the folder of an op with this schema")
    asked = parser.parse_args()
    if asked.op is None:
        _write_project(asked.folder)
    else:
        write_op(asked.op)
    return 0


def _write_project(folder: Path) -> None:
    name = check_name(re.sub(r"[-. ]", "_", folder.resolve().name))
    for path in (folder / "dodo.py", folder / "kernels"):
        if path.exists():
            raise PipelineError(f"{path} already exists")
    _copy_starter(folder, name)
    print(f"Wrote the library '{name}'. To build it:\n  cd {shlex.quote(str(folder))} && doit")


def _copy_starter(folder: Path, name: str) -> None:
    """A file that the folder already has, such as .gitignore, is left alone."""
    for template in map(Path, files.below(_STARTER)):
        path = folder / str(template.relative_to(_STARTER)).removesuffix(".in")
        if not path.exists():
            files.write(path, template.read_text().replace("NAME", name))
