"""Our own templates and support files."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.codegen import c_function, cpp
from pipeline.model import op, sizes

if TYPE_CHECKING:
    import jinja2

_TEMPLATES = Path(__file__).parent / "templates"
_RUNTIME = Path(__file__).parents[1] / "runtime"


def render(template: str, **variables: object) -> str:
    return _environment().get_template(f"{template}.j2").render(variables)


def support(*names: str) -> dict[str, str]:
    """The text of files in runtime/, by name."""
    return {name: (_RUNTIME / name).read_text() for name in names}


def _keywords(arguments: dict[str, object]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())


@cache
def _environment() -> "jinja2.Environment":
    import jinja2  # slow to import, and a no-op renders nothing

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters |= {
        "binding": c_function.binding,
        "c_parameters": c_function.parameters,
        "c_count": c_function.count,
        "c_value": c_function.value,
        "checked": c_function.checked,
        "core_parameters": c_function.core_parameters,
        "dtype_number": cpp.dtype_number,
        "enforced": c_function.enforced,
        "tested": c_function.tested,
        "enumerator": cpp.enumerator,
        "from_c": c_function.from_c,
        "from_slots": c_function.from_slots,
        "is_on": c_function.is_on,
        "keywords": _keywords,
        "label": op.label,
        "list_length": c_function.length,
        "literal": cpp.literal,
        "method_parameters": cpp.method_parameters,
        "python": repr,
        "shape_of": c_function.shape_of,
        "size_text": sizes.text,
        "size_value": c_function.size_value,
        "tensor_spec": c_function.tensor_spec,
        "unpacked": cpp.unpacked,
    }
    return environment
