"""The host compiler and the linkers, cached by what they read."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import CompileError
from pipeline.nvcc import cmdline, depfile
from pipeline.nvcc.compiler import Built, Compiler
from pipeline.nvcc.toolchain import Toolchain
from pipeline.store.cache import Result
from pipeline.store.inputs import Inputs, Watch
from pipeline.system import files, process

# No undefined symbols, and a list of the files that were read.
_STRICT_AND_TRACED = ("-shared", "-Xlinker", "-z", "-Xlinker", "defs", "-Xlinker", "--trace")
_LIBRARY_FOLDER = re.compile(r"(?:-L|--library-path)=?(?P<folder>.*)")
_ELF = b"\x7fELF\2\1"  # 64 bits, little-endian
_LTO_SECTION = b".gnu.lto_"


class Made(NamedTuple):
    printed: str
    inputs: Inputs = frozenset()


class Symbol(NamedTuple):
    name: str
    letter: str  # nm's, such as T for a function and U for one that is undefined


# Writes the path that it is given, and returns the two fields of `Made`.
Make = Callable[[Path], tuple[str, Inputs]]


def cached(compiler: Compiler, kind: str, key: str, make: Make) -> Built:
    """On a miss, `make` is given a path in a temporary folder."""

    def make_result() -> Result:
        with compiler.scratch.folder() as folder:
            output = folder / "result"
            printed, inputs = make(output)
            return Result({"data": output.read_bytes(), "printed": os.fsencode(printed)}, inputs)

    found = compiler.cache.memoize(kind, key, make_result)
    return Built(found.entry["data"], os.fsdecode(found.entry["printed"]), found.inputs)


def produce(cmd: Sequence[str | Path], output: Path) -> str:
    """Runs a tool that must write `output`."""
    words = [*map(str, cmd), "-o", str(output)]
    printed = process.run(words, env={"TMPDIR": str(output.parent)}, error=CompileError)
    files.require_space(output.parent)
    if not output.is_file() or not output.stat().st_size:
        raise CompileError(words, f"{printed}it did not write {output}", 0)
    return printed


def run_tracked(compiler: Compiler, cmd: Sequence[str], output: Path) -> Made:
    """Runs the host compiler, and finds what it read."""
    rules = output.with_suffix(".d")
    watch = Watch()
    printed = produce([*cmd, *depfile.options(rules)], output)
    return Made(printed, compiler.headers.inputs(cmd, depfile.prerequisites(rules), watch))


def compile_cpp(compiler: Compiler, cmd: Sequence[str], kind: str = "host compile") -> Built:
    return cached(compiler, kind, compiler.key(kind, cmd), lambda output: run_tracked(compiler, cmd, output))


def privatize(compiler: Compiler, objects: Sequence[bytes], exports: Mapping[str, str]) -> bytes:
    """Joins objects into one whose only global symbols are `exports`, which maps old names to new.

    Otherwise two candidates that define the same template would link without a word, and both run the first.
    """
    options = [f"--keep-global-symbol={name}" for name in exports.values()]
    options += [f"--redefine-sym={old}={new}" for old, new in exports.items() if old != new]

    def make(output: Path) -> Made:
        printed = produce(["ld", "-r", "--force-group-allocation", *_write(objects, output.parent)], output)
        printed += process.run(["objcopy", *options, output], error=CompileError)
        return Made(printed)

    key = compiler.key("privatize", [], options, _digests(objects))
    return cached(compiler, "link", key, make).data


def link(compiler: Compiler, cmd: Sequence[str], objects: Sequence[bytes], after: Sequence[str] = ()) -> Built:
    """Links a shared library with nvcc or g++, and rejects undefined symbols, which they would accept."""
    linker, *before = cmd
    if linker == compiler.nvcc:
        cmdline.require_plain_phase([*before, *after])

    def make(output: Path) -> Made:
        watch = Watch()
        try:
            printed = produce([*cmd, *_STRICT_AND_TRACED, *_write(objects, output.parent), *after], output)
        except CompileError as error:
            raise CompileError(error.cmd, _without_trace(error.output), error.status) from None
        read = [line for line in printed.splitlines() if os.path.isfile(line) and str(output.parent) not in line]
        looked_at = compiler.headers.places(_library_folders([*cmd, *after], read), _library_names(read), watch)
        return Made(_without_trace(printed), watch.inputs(read + cmdline.named_files(after)) | {looked_at})

    key = compiler.key("link", [*before, *after], os.path.basename(linker), _digests(objects))
    return cached(compiler, "link", key, make)


def _library_folders(cmd: Sequence[str], read: Sequence[str]) -> set[str]:
    """Where a new library could shadow one that was read. The linker's own folders show in what it read."""
    words = [word for arg in [*cmd, *cmdline.hidden(cmd)] for word in re.sub(r"^-(Wl,|Xlinker=)", "", arg).split(",")]
    words = [word for word in words if word not in ("-Xlinker", "--linker-options")]
    named = [
        found["folder"] or following
        for word, following in pairwise([*words, ""])
        if (found := _LIBRARY_FOLDER.fullmatch(word))
    ]
    named += os.environ.get("LIBRARY_PATH", "").split(os.pathsep)
    return {*filter(None, named), *(os.path.dirname(path) or "." for path in read)}


def _library_names(read: Sequence[str]) -> set[str]:
    """`-lx` takes the first libx.so or libx.a that it finds."""
    names = set(map(os.path.basename, read))
    stems = [name.rpartition(".")[0] for name in names if name.endswith((".so", ".a"))]
    return names | {f"{stem}.{suffix}" for stem in stems for suffix in ("so", "a")}


def device_link(compiler: Compiler, args: Sequence[str], objects: Sequence[bytes]) -> Built:
    """The object that `-rdc` code needs beside it."""
    cmdline.require_plain_phase(args)

    def make(output: Path) -> Made:
        watch = Watch()
        # With --keep and fixed names, the object holds nothing random.
        names = [path.name for path in _write(objects, output.parent)]
        cmd = [compiler.nvcc, "-dlink", "--keep", "-Xcompiler=-fPIC", *args, *names, "-o", "linked.o"]
        env: dict[str, str] = {}
        if cmdline.is_link_time_optimised(args):
            more, env = _leading_to_nvvm(compiler.toolchain(args), output.parent)
            cmd += more
        printed = process.run(cmd, cwd=output.parent, env=env, error=CompileError)
        (output.parent / "linked.o").rename(output)
        return Made(printed, watch.inputs(cmdline.named_files(args)))

    key = compiler.key("device link", args, _digests(objects))
    return cached(compiler, "link", key, make)


def _leading_to_nvvm(toolchain: Toolchain, folder: Path) -> tuple[list[str], dict[str, str]]:
    """Options and variables for nvcc. nvlink wants nvvm/lib64/libnvvm.so, which NVIDIA's wheels have in lib/."""
    root = Path(toolchain.root)
    elsewhere = sorted(root.glob("lib/libnvvm.so*"))
    if (root / "nvvm/lib64/libnvvm.so").exists() or not elsewhere:
        return [], {}
    nvvm = folder.resolve() / "nvvm"
    (nvvm / "lib64").mkdir(parents=True)
    (nvvm / "lib64/libnvvm.so").symlink_to(elsewhere[0])
    (nvvm / "libdevice").symlink_to(root / "nvvm/libdevice")
    # nvcc has the last word on -nvvmpath, and takes it from CICC_PATH. Its profile would set that, and the rest.
    options = ["--dont-use-profile", f"--libdevice-directory={nvvm}/libdevice", f"-L{root}/lib"]
    options += [f"-I{include}" for include in toolchain.include_dirs]
    return options, {"CICC_PATH": f"{nvvm}/bin", "PATH": os.pathsep.join([f"{root}/bin", *os.get_exec_path()])}


def symbol_table(compiler: Compiler, data: bytes) -> list[Symbol]:
    """The symbols of an object."""

    def make(output: Path) -> Made:
        # Naming the format spares loading the plugins for link-time optimisation, which is most of nm's time.
        is_plain = data.startswith(_ELF) and _LTO_SECTION not in data
        options = ["--portability", "--target=elf64-little"] if is_plain else ["--portability"]
        files.write(output, process.run(["nm", *options, *_write([data], output.parent)]))
        return Made(printed="")

    key = compiler.key("symbols", [], files.key(data))
    listing = cached(compiler, "symbols", key, make).data.decode(errors="replace")
    return [Symbol(name, letter) for name, letter in re.findall(r"^(\S+) (\w)(?: |$)", listing, re.M)]


def _digests(objects: Sequence[bytes]) -> list[str]:
    return [files.key(data) for data in objects]


def _write(objects: Sequence[bytes], folder: Path) -> list[Path]:
    paths = [folder / f"{number}.o" for number in range(len(objects))]
    for path, data in zip(paths, objects, strict=True):
        path.write_bytes(data)
    return paths


def _without_trace(printed: str) -> str:
    """The linker's trace is the path of each file that it read, on a line of its own."""
    lines = printed.splitlines(keepends=True)
    return "".join(line for line in lines if not os.path.isfile(line.rstrip("\n")))
