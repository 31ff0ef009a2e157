"""The options. pytest loads this in every run, so it imports the rest only for `--emulate`."""

import argparse

import pytest

FLAG = "--emulate"

_MOST_STEPS = 50_000_000  # some seconds


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kernel-pipeline")
    group.addoption(
        FLAG,
        nargs="?",
        const="",
        metavar="=GPU",
        help="run the project's kernels on the CPU emulator, as a GPU such as H100",
    )
    group.addoption(
        "--emulate-limit",
        type=_count,
        default=_MOST_STEPS,
        metavar="N",
        help=f"skip a test at a call of more than N instructions of warps (default: {_MOST_STEPS:,})",
    )


def _count(text: str) -> int:
    if not 1 <= float(text) < 2**63:
        raise argparse.ArgumentTypeError("it must be a count, such as 1e9")
    return int(float(text))


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """A conftest.py may import the package, or ask PyTorch for a GPU."""
    options = early_config.known_args_namespace
    if options.emulate is None:
        return
    if FLAG in args:  # argparse has taken whatever follows it for the GPU
        args[:] = [f"{FLAG}=" if word == FLAG else word for word in args]
        options.file_or_dir += [options.emulate] if options.emulate else []
        options.emulate = ""
    from pipeline.testing import session

    early_config.pluginmanager.register(session.start(early_config, options.emulate, options.emulate_limit))
