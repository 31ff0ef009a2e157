"""The library's C and Python interfaces."""

from collections.abc import Mapping

from pipeline.codegen import package
from pipeline.codegen.render import render, support
from pipeline.model import names
from pipeline.model.dtypes import DTYPES
from pipeline.model.flavour import Flavour
from pipeline.model.library import Library
from pipeline.model.op import DisabledOp, Op


def api_headers() -> dict[str, str]:
    return support("kp_abi.h", "kp_api.h", "kp_arguments.h", "kp_caller.h", "kp_dlpack.h", "kp_lists.h", "kp_watch.h")


def shared_sources() -> dict[str, str]:
    """kp_library.cpp, and the files that it includes."""
    parts = ("kp_arguments.cpp", "kp_errors.cpp", "kp_overlaps.cpp", "kp_routes.cpp", "kp_tensors.cpp")
    return support("kp_library.cpp", *parts, "kp_variants.cpp")


def bridge_sources() -> dict[str, str]:
    return support("kp_python.cpp", "kp_python.h", "kp_cpython.h")


def library_source(library: Library, flavour: Flavour) -> str:
    unavailable = []
    for op in _all_ops(library):
        if why := _unavailable(op, flavour):
            unavailable.append((op.schema, why))
    emulated = flavour == Flavour.EMULATED
    return render("library.cpp", name=library.name, emulated=emulated, dtypes=DTYPES, unavailable=unavailable)


def package_files(library: Library, flavour: Flavour, needs: Mapping[str, str], has_own_init: bool) -> dict[str, str]:
    """`needs` is for `_loading.load`."""
    name = library.name
    ops = _all_ops(library)
    fixed = support("kp_dlpack.h", *(f"{module}.py" for module in names.SHIPPED_MODULES))
    dlpack = fixed.pop("kp_dlpack.h")
    functions = [package.function(op, _unavailable(op, flavour)) for op in ops]
    dtypes = {spelling: (dtype.code, dtype.bits, dtype.lanes) for spelling, dtype in DTYPES.items()}
    facts = {"name": name, "functions": functions, "has_own_init": has_own_init}
    emulated = flavour == Flavour.EMULATED
    return {
        f"{name}.h": render("library.h", name=name, ops=ops, dlpack=dlpack),
        "__init__.py": render("package.py", emulated=emulated, dtypes=dtypes, needs=needs, **facts),
        "__init__.pyi": render("package.pyi", **facts),
        "py.typed": "",
        f"cmake/{name}Config.cmake": render("Config.cmake", name=name),
        **fixed,
    }


def version_files(name: str, version: str) -> dict[str, str]:
    """What a wheel adds to the package. CMake's versions have only numbers."""
    from packaging.version import Version

    numbers = ".".join(map(str, Version(version).release))
    return {f"cmake/{name}ConfigVersion.cmake": render("ConfigVersion.cmake", version=numbers)}


def _all_ops(library: Library) -> list[Op | DisabledOp]:
    return sorted([*library.ops, *library.disabled_ops], key=lambda op: op.name)


def _unavailable(op: Op | DisabledOp, flavour: Flavour) -> str | None:
    if isinstance(op, DisabledOp):
        return f"the op is disabled: {op.reason}"
    if flavour == Flavour.EMULATED and op.why_not_emulated:
        return f"the op can't run on the emulator: {op.why_not_emulated}"
    return None
