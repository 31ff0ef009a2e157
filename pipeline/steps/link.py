"""The finished packages. Each op is called through one before they are published."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.devices import device
from pipeline.errors import Rejected
from pipeline.model.flavour import Flavour
from pipeline.model.library import Library
from pipeline.model.op import Op
from pipeline.project import layout
from pipeline.publishing import own_python
from pipeline.steps.step import Ingredients, Result, Step
from pipeline.steps.workshop import Workshop
from pipeline.store.inputs import Inputs, merged, without
from pipeline.system import files, jobs


def step(workshop: Workshop) -> Step:
    library = workshop.library
    name = library.name

    def run(draft: Path) -> Result:
        from pipeline.publishing import package

        # A library of plain sources has chosen no device.
        wanted = device.flavours() if library.ops or library.disabled_ops else {Flavour.REAL}
        flavours = [flavour for flavour in Flavour if flavour in wanted]
        written = package.write_all(workshop.builder, library, flavours, draft)
        read = jobs.parallel(lambda op: _call(workshop, op, draft), library.ops)
        files.write(draft / layout.LINKED, files.pack({op.name: _code(op) for op in library.ops}))
        return Result(merged([without(written.inputs, layout.LINK_WORKSPACE), *read]), written.notes)

    def ingredients() -> Ingredients:
        found = workshop.compiling() | {"link flag": list(library.link_flags)}
        found["the set of ops"] = files.key(library.ops, library.disabled_ops)
        found["Python file"] = list(own_python.sources(library).values())
        return found

    named_files = (f"lib{name}.so", f"{name}.h", "__init__.py")
    return Step(
        run,
        ingredients,
        outputs=(layout.package(name, Flavour.REAL), layout.NEEDS, layout.LINKED),
        optional=(layout.package(name, Flavour.EMULATED),),
        workspace=(layout.LINK_WORKSPACE,),
        targets=tuple(layout.package(name, flavour) / file for flavour in Flavour for file in named_files),
    )


@contextmanager
def withdrawing(library: Library, op: Op) -> Iterator[None]:
    """A new check may reject code that was linked before. Packages of other code stay, as the last good ones."""
    try:
        yield
    except Rejected:
        linked = files.unpack(layout.LINKED.read_bytes(), dict[str, str]) if layout.LINKED.exists() else {}
        if linked.get(op.name) == _code(op):
            for flavour in Flavour:
                files.remove(layout.package(library.name, flavour))
        raise


def _code(op: Op) -> str:
    return files.key([files.digest(path) for path in files.below(layout.objects(op.name))])


def _call(workshop: Workshop, op: Op, draft: Path) -> Inputs:
    from pipeline.tune import verifying

    able = [
        one for one in device.chosen() if one.targets_for(op) and (one.flavour == Flavour.REAL or op.emulated_targets)
    ]
    name = workshop.library.name
    return merged(
        verifying.call_package(op, one, workshop.pools, draft / layout.package(name, one.flavour)) for one in able
    )
