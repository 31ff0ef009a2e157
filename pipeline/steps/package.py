"""The steps that verify what ships, link it into a package, and pack that as a wheel."""

import os
from pathlib import Path

import msgspec

from pipeline.device import device
from pipeline.model.archs import Backend
from pipeline.model.op import Op
from pipeline.package import own_python, withdrawal
from pipeline.project import layout
from pipeline.steps.build_context import BuildContext, definition
from pipeline.steps.step import KeyInputs, Result, Step
from pipeline.store.inputs import Inputs, merged, without
from pipeline.system import files, jobs


def link_step(context: BuildContext) -> Step:
    library = context.library
    name = library.name

    def run(staging: Path) -> Result:
        from pipeline.package import package

        # A library of plain sources has chosen no device.
        wanted = device.backends() if library.ops or library.disabled_ops else {Backend.REAL}
        backends = [backend for backend in Backend if backend in wanted]
        written = package.write_all(context.builder, library, backends, staging)
        read = jobs.parallel(lambda op: _call(context, op, staging), library.ops)
        withdrawal.note_linked(library, staging)
        return Result(merged([without(written.inputs, layout.LINK_WORKSPACE), *read]), written.notes)

    def key_inputs() -> KeyInputs:
        found = context.compiling() | {"link flag": list(library.link_flags)}
        found["the set of ops"] = files.key(library.ops, library.disabled_ops)
        found["Python file"] = list(own_python.sources(library).values())
        return found

    named_files = (f"lib{name}.so", f"{name}.h", "__init__.py")
    return Step(
        run,
        key_inputs,
        outputs=(layout.package(name, Backend.REAL), layout.NEEDS, layout.LINKED),
        optional=(layout.package(name, Backend.EMULATED),),
        workspace=(layout.LINK_WORKSPACE,),
        targets=tuple(layout.package(name, backend) / file for backend in Backend for file in named_files),
    )


def _call(context: BuildContext, op: Op, staging: Path) -> Inputs:
    from pipeline.verify import shipped
    from pipeline.verify.evaluator import Evaluator

    read = []
    for one in device.chosen():
        if one.targets_for(op) and (one.backend == Backend.REAL or op.emulated_targets):
            evaluator = Evaluator(context.candidates(op), one, one.targets_for(op)[0], context.pools, staging)
            read.append(shipped.call_package(evaluator, staging / layout.package(context.library.name, one.backend)))
    return merged(read)


def verify_step(context: BuildContext, op: Op) -> Step:
    output = layout.verified(op.name)

    def run(staging: Path) -> Result:
        from pipeline.verify import shipped

        files.remove(output)  # or after a failure, the report would still call the op verified
        with withdrawal.on_rejection(context.library, op), context.scratch.folder() as folder:
            verdict = shipped.verify(context.candidates(op), device.chosen(), context.pools, folder)
        files.write(staging / output, msgspec.json.encode(verdict.by_gpu))
        return Result(verdict.inputs, verdict.notes)

    def key_inputs() -> KeyInputs:
        return context.compiling(op.nvcc_flags) | definition(op) | {"link flag": list(context.library.link_flags)}

    return Step(run, key_inputs, outputs=(output,))


def wheel_step(context: BuildContext) -> Step:
    library = context.library
    name = library.name
    package = layout.package(name)

    def run(staging: Path) -> Result:
        from pipeline.codegen.package import version_files
        from pipeline.package import metadata, own_python, wheel

        pyproject = metadata.read(name, library.version)
        summary = metadata.summary(pyproject)
        contents = {os.path.relpath(path, package.parent): path for path in files.below(package)}
        for inside in wheel.excluded(pyproject, own_python.sources(library)):
            del contents[f"{name}/{inside}"]
        installed = files.unpack(layout.NEEDS.read_bytes(), dict[str, str])
        with context.scratch.folder() as folder:
            for inside, text in version_files(name, summary.version).items():
                files.write(folder / inside, text)
                contents[f"{name}/{inside}"] = str(folder / inside)
            packed = wheel.pack_wheel(pyproject, wheel.portable(contents, folder), installed, staging / layout.WHEELS)
        notes = [*metadata.version_notes(library.version, summary), *packed.warnings]
        notes += wheel.size_warnings(packed.path, library)
        return Result(notes=[*notes, f"wheel: {layout.WHEELS / packed.path.name}"])

    def key_inputs() -> KeyInputs:
        from pipeline.package import metadata

        summary = metadata.summary(metadata.read(name, library.version))
        return {"version": library.version, "the project's metadata": summary.digest}

    return Step(run, key_inputs, outputs=(layout.WHEELS,))
