"""Where everything goes below build/."""

from pathlib import Path

BUILD = Path("build")
STATE = BUILD / ".state"
TEMPORARY = BUILD / ".tmp"
DEVICE = BUILD / "device"
EMULATOR = BUILD / "emulator"
HARNESS_SOURCE = BUILD / "harness"
REPORTS = [BUILD / name for name in ("trace.json", "report.html", "graph.mmd", "graph.dot")]


def generated(name: str) -> Path:
    return BUILD / "gen" / name


def candidates(op: str) -> Path:
    """The sources of candidates that are not defaults, which are written when they are needed."""
    return BUILD / "candidates" / op


def checked(op: str) -> Path:
    return BUILD / "check" / f"{op}.json"


def objects(name: str) -> Path:
    return BUILD / "obj" / name


def source_object(name: str) -> str:
    """Apart from ops, since a source may lie in an op's folder."""
    return f"{BUILD}/src/{name.replace('../', '__/')}.o"


def tuning(op: str) -> Path:
    return BUILD / "tuning" / f"{op}.json"


def dispatch(op: str) -> Path:
    return BUILD / "dispatch" / op


def package(name: str, emulated: bool = False) -> Path:
    return BUILD / ("emulated" if emulated else "lib") / name
