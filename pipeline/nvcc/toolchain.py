"""Finding nvcc, and identifying everything that it runs."""

import glob
import os
import re
import shlex
import shutil
import sys
from typing import NamedTuple

import msgspec

from pipeline.errors import PipelineError
from pipeline.nvcc.environment import KEYED, PLAN, TOOLS, may_vary, program_places, programs, script_head
from pipeline.nvcc.plan import QUERY_URGENCY, Listing
from pipeline.store.folder import Folder
from pipeline.system import files, process

_ON_PATH = ("nvcc", "gcc", "g++", "as", "ld", "objcopy")
_COMPILERS_NAME = re.compile(r"(.*-)?(gcc|g\+\+|c\+\+|cc|clang(\+\+)?)(-[\d.]+)?")

# In every key. A new one retires all stored results, for when they may lack an input that they depended on.
_KEY_VERSION = 2


class FoundNvcc(NamedTuple):
    path: str
    origin: str  # where the path came from


class Toolchain(msgspec.Struct, frozen=True):
    id: str  # of the tools' contents, wherever they are installed
    device_id: str  # of those that a cluster runs
    version: str
    root: str
    include_dirs: tuple[str, ...]
    cxx: str
    codes: tuple[str, ...]  # such as sm_90
    has_random_seed: bool
    has_fast_compile: bool
    wrapped: dict[str, str]  # for each host compiler that is a wrapper, a digest of what it would run
    digests: dict[str, str]  # of each tool, by its path
    stamps: dict[str, str]  # see `files.stamp`

    @property
    def has_gcc(self) -> bool:
        """Clang has no cc1plus."""
        return any(path.endswith("/cc1plus") for path in self.digests)


def environment() -> dict[str, str]:
    return {name: os.environ[name] for name in KEYED if os.environ.get(name)}


def places(ccbin: str | None) -> list[str]:
    """Every path at which a new program could change the toolchain."""
    return [path for name in _names(ccbin) for path in program_places(name)]


def _names(ccbin: str | None) -> list[str]:
    named = ccbin or os.environ.get("NVCC_CCBIN")
    if named and os.path.isdir(named):
        return [*_ON_PATH, f"{named}/gcc", f"{named}/g++"]
    return [*_ON_PATH, named] if named else list(_ON_PATH)


def find_nvcc(setting: str | None) -> FoundNvcc:
    if setting:
        return _require_program(setting, "the nvcc setting")
    if os.environ.get("CUDACXX"):
        return _require_program(os.environ["CUDACXX"], "CUDACXX")
    places = {"PATH": "nvcc"}
    # CUDA_HOME often names a runtime with no compiler, so that is no error.
    if os.environ.get("CUDA_HOME"):
        places = {"CUDA_HOME": f"{os.environ['CUDA_HOME']}/bin/nvcc", **places}
    for origin, named in places.items():
        path = _program(named)
        if path:
            return FoundNvcc(path, origin)
    for folder in sys.path:
        wheels = glob.glob(f"{glob.escape(folder)}/nvidia/cu*/bin/nvcc")
        if wheels:
            return FoundNvcc(max(wheels), "NVIDIA's wheel")
    raise PipelineError(
        "no nvcc found in CUDACXX, CUDA_HOME or PATH; install a CUDA toolkit, or NVIDIA's wheels with: "
        "pip install 'cuda-toolkit[nvcc,cudart,cccl]'"
    )


def _require_program(named: str, origin: str) -> FoundNvcc:
    path = _program(named)
    if not path:
        raise PipelineError(f"{origin} names the compiler '{named}', which is not a program")
    return FoundNvcc(path, origin)


def _program(named: str) -> str | None:
    path = shutil.which(os.path.expanduser(named))
    return os.path.abspath(path) if path else None


def identify(nvcc: str, ccbin: str | None, store: Folder) -> Toolchain:
    """Starts no process while every tool's file is unchanged, unless nvcc or the host compiler is a wrapper."""
    named_host = ccbin or os.environ.get("NVCC_CCBIN")
    on_path = [programs(name) for name in _names(ccbin)]
    chosen_by = [os.environ.get(name) for name in TOOLS]
    # A script may read any variable or file, as conda's reads CXX.
    plan = _dryrun(nvcc, ccbin) if may_vary(nvcc) else ""
    key = files.key("tools", _KEY_VERSION, nvcc, ccbin, on_path, chosen_by, plan)
    known = _recall(key, store)
    if known:
        return known
    if not named_host and not shutil.which("g++"):
        raise PipelineError("no g++ found in PATH; nvcc needs it as its host compiler (apt install g++)")
    found = _Probe(nvcc, ccbin).toolchain()
    store.put(key, {"toolchain": files.pack(found)})
    return found


def _recall(key: str, store: Folder) -> Toolchain | None:
    """None if there is none, or if one of its tools has changed."""
    entry = store.get(key)
    if not entry:
        return None
    known = files.unpack(entry["toolchain"], Toolchain)
    stamps = {path: files.stamp(path) for path in known.stamps}
    if any(stamps[path] == files.ABSENT or _behind(path) != digest for path, digest in known.wrapped.items()):
        return None
    if stamps == known.stamps:
        return known
    # A cache that is restored or shared meets the same tools as other files.
    if any(files.digest(path) != digest for path, digest in known.digests.items()):
        return None
    known = msgspec.structs.replace(known, stamps=stamps)
    store.local.put(key, {"toolchain": files.pack(known)})
    return known


def _is_wrapper(compiler: str) -> bool:
    """A script, or a link to a program such as ccache."""
    target = os.path.basename(os.path.realpath(compiler))
    return bool(script_head(compiler)) or not _COMPILERS_NAME.fullmatch(target)


def _behind(wrapper: str) -> str:
    """The compiler's version, and the program and options that it would run."""
    cmd = [wrapper, "-###", "-E", "-x", "c++", os.devnull]
    return files.key(process.run(cmd, env={"LC_ALL": "C"}, urgency=QUERY_URGENCY))


def _dryrun(nvcc: str, ccbin: str | None) -> str:
    return _ask(nvcc, ccbin, "--dryrun", "--keep", "-shared", "-x", "cu", "probe.cu")


def _ask(nvcc: str, ccbin: str | None, *args: str) -> str:
    # The user's flags are keyed with each command, and are no part of the toolchain.
    blanked = {name: "" for name in PLAN if name in os.environ}
    host_options = ["-ccbin", ccbin] if ccbin else []
    return process.run([nvcc, *host_options, *args], env=blanked, urgency=QUERY_URGENCY)


class _Probe:
    """Learns what nvcc runs from its plan for compiling and linking a file."""

    def __init__(self, nvcc: str, ccbin: str | None) -> None:
        self._nvcc = nvcc
        self._ccbin = ccbin
        dryrun = _dryrun(nvcc, ccbin)
        self._variables, self._commands, _ = Listing.of(dryrun)
        version = re.search(r"MAJOR__=(\d+).*?MINOR__=(\d+).*?BUILD__=(\d+)", dryrun)
        if not version or "_HERE_" not in self._variables:
            raise PipelineError(f"{nvcc} does not behave like nvcc: its --dryrun printed\n{dryrun}")
        self._version = ".".join(version.groups())
        self._bin = self._variables["_HERE_"]

    def toolchain(self) -> Toolchain:
        root = self._variables.get("TOP", self._bin).partition("/bin/..")[0]
        tools = self._tools()
        stamps = {path: files.stamp(path) for path in (self._nvcc, *tools)}
        digests = {path: files.digest(path) for path in stamps}
        # The commands count too, since `nvcc` may be a script that adds flags.
        commands = [command.replace(root, "") for command in self._commands]
        wrapped = {path: _behind(path) for path in (self._host(), self._linker()) if _is_wrapper(path)}
        options = _ask(self._nvcc, self._ccbin, "--help")
        return Toolchain(
            id=files.key(_KEY_VERSION, commands, [digests[path] for path in tools], list(wrapped.values())),
            device_id=files.key([digests[path] for path in self._device_tools()]),
            version=self._version,
            root=root,
            include_dirs=self._include_dirs(),
            cxx=self._linker(),
            codes=tuple(re.findall(r"sm_\d+", _ask(self._nvcc, self._ccbin, "--list-gpu-code"))),
            has_random_seed="--frandom-seed" in options,
            has_fast_compile="--Ofast-compile" in options,
            wrapped=wrapped,
            digests=digests,
            stamps=stamps,
        )

    def _tools(self) -> list[str]:
        """Every file that decides what a compile or a link gives, and that no stage lists as an input."""
        host = self._host()
        tools = [f"{self._bin}/nvcc", f"{self._bin}/nvcc.profile", host, self._linker()]
        for name in ("cc1plus", "as", "ld"):
            tools.append(self._locate(process.run([host, f"-print-prog-name={name}"]).strip()))
        tools += self._device_tools()
        tools += [self._locate(name) for name in ("fatbinary", "nvlink", "objcopy")]
        folders = self._include_dirs()
        if folders:
            # The host compile includes these through generated files, where no preprocessing stage sees them.
            tools += [f"{folders[0]}/fatbinary_section.h", f"{folders[0]}/crt/host_runtime.h"]
        return tools

    def _device_tools(self) -> list[str]:
        programs = [self._locate(name) for name in ("cudafe++", "cicc", "ptxas")]
        return programs + files.below(self._variables.get("NVVMIR_LIBRARY_DIR", ""))

    def _include_dirs(self) -> tuple[str, ...]:
        words = shlex.split(self._variables.get("INCLUDES", ""))
        words += shlex.split(self._variables.get("SYSTEM_INCLUDES", ""))
        return tuple(word.removeprefix("-I") for word in words if word != "-isystem")

    def _host(self) -> str:
        preprocess = next(command for command in self._commands if " -E " in command)
        return self._tool_of(preprocess)

    def _linker(self) -> str:
        return self._tool_of(self._commands[-1])

    def _tool_of(self, command: str) -> str:
        return self._locate(shlex.split(command)[0])

    def _locate(self, tool: str) -> str:
        return shutil.which(tool, path=self._variables.get("PATH")) or tool
