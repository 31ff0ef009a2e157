"""`kp-init --op SCHEMA`: the folder of an op, for the user to fill in."""

import json
import os
from pathlib import Path

from pipeline.codegen import cpp
from pipeline.codegen.render import render
from pipeline.errors import PipelineError
from pipeline.model import library, schema, tune_table
from pipeline.model.argument import Argument, Kind
from pipeline.model.op import Op
from pipeline.model.schema import Schema
from pipeline.system import files

_LONGEST_LINE = 100
_EXAMPLES: dict[Kind, object] = {Kind.INT: 1, Kind.FLOAT: 1.0, Kind.BOOL: False, Kind.STR: "", Kind.DTYPE: "float32"}


def write(text: str) -> None:
    parsed = schema.parse(text)
    folder = Path(os.path.relpath(_project() / library.KERNELS / parsed.name))
    if folder.exists():
        raise PipelineError(f"{folder} already exists")
    written = texts(parsed)
    files.write_all(folder, written)
    print(f"Wrote {', '.join(written)} in {folder}.")
    print("Fill in the shapes and the checks, the method's body and the reference. Then run doit.")


def texts(parsed: Schema) -> dict[str, str]:
    """By their files' names."""
    op = _sketch(parsed)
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


def _sketch(parsed: Schema) -> Op:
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
