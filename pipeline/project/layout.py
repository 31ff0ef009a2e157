"""Where everything goes below build/."""

from pathlib import Path

from pipeline.model.archs import Backend

BUILD = Path("build")
STATE = BUILD / ".state"
TEMPORARY = BUILD / ".tmp"
DEVICE = BUILD / "device"
DEVICES = DEVICE / "devices.json"
HARNESS_NAME = "libkp_harness.so"
EMULATOR = BUILD / "emulator"
HARNESS_SOURCE = BUILD / "harness"
EMULATOR_SOURCE = HARNESS_SOURCE / "emulator"
LINK_WORKSPACE = BUILD / "link"
NEEDS = BUILD / "needs.msgpack"  # the libraries that the package takes from other Python packages
LINKED = BUILD / "linked.msgpack"  # a digest of each op's code in the package
WHEELS = BUILD / "dist"
REPLAYS = BUILD / "replay"
COUNTING_HARNESS = BUILD / "counting" / HARNESS_NAME  # the emulator's, whatever the device
SNAPSHOT = BUILD / "snapshot"
TESTED = BUILD / "tested"  # a package for each GPU that `pytest --emulate` has been
STAND_INS = BUILD / "include"  # for PyTorch's headers
EDITOR_COMMANDS = BUILD / "compile_commands.json"
EDITOR_HEADERS = BUILD / "clangd"

TRACE = BUILD / "trace.json"
REPORT = BUILD / "report.html"
COMPARISON = BUILD / "compare.md"
MERMAID_GRAPH = BUILD / "graph.mmd"
DOT_GRAPH = BUILD / "graph.dot"
# No step makes these, so `doit clean` has to be told of them.
UNOWNED = (
    TRACE,
    REPORT,
    COMPARISON,
    MERMAID_GRAPH,
    DOT_GRAPH,
    REPLAYS,
    COUNTING_HARNESS.parent,
    SNAPSHOT,
    TESTED,
    STAND_INS,
)

_PACKAGES = {Backend.REAL: BUILD / "lib", Backend.EMULATED: BUILD / "emulated"}


def harness(backend: Backend) -> Path:
    return (DEVICE if backend == Backend.REAL else EMULATOR) / HARNESS_NAME


def generated(name: str) -> Path:
    return BUILD / "gen" / name


def candidates(op: str) -> Path:
    """The sources of candidates that are not defaults, which are written when they are needed."""
    return BUILD / "candidates" / op


def objects(name: str) -> Path:
    return BUILD / "obj" / name


def source_object(name: str) -> str:
    """Apart from ops, since a source may lie in an op's folder."""
    return f"{BUILD}/src/{name.replace('../', '__/')}.o"


def tuning(op: str) -> Path:
    return BUILD / "tuning" / f"{op}.json"


def dispatch(op: str) -> Path:
    return BUILD / "dispatch" / op


def shipped(op: str) -> Path:
    return dispatch(op) / "shipped.json"


def verified(op: str) -> Path:
    return BUILD / "verified" / f"{op}.json"


def package(name: str, backend: Backend = Backend.REAL) -> Path:
    return _PACKAGES[backend] / name
