"""What the environment does to a compile: its variables, and the programs on PATH. It imports little.

They are those that nvcc 12.9 to 13.5, its tools, gcc, as and ld were seen to ask for, less the ones that only say where
temporary files go or how a message is coloured. To find those of a new release, preload a `getenv` that logs.
"""

import os
from collections.abc import Iterable

# These change what nvcc plans to run.
PLAN = (
    *("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "PTXAS_FLAGS", "CUDAFE_FLAGS", "NVVM_FLAGS", "NVLINK_FLAGS"),
    *("OPENCC_FLAGS", "OCG_FLAGS", "LLVMC_FLAGS", "LLVMDIS_FLAGS", "NVASM_FLAGS", "NVDISASM_FLAGS"),
    *("INCLUDES", "SYSTEM_INCLUDES", "LIBRARIES"),
)
# These change which tools are run.
TOOLS = ("NVCC_CCBIN", "compiler-bindir", "GCC_EXEC_PREFIX", "COMPILER_PATH", "GCC_ROOT", "BINUTILS_ROOT")

# These change what a tool does with the same command.
HOST = (
    *("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH", "G++_ROOT", "SOURCE_DATE_EPOCH", "GCC_COMPARE_DEBUG"),
    *("GCC_EXTRA_DIAGNOSTIC_OUTPUT", "CCC_OVERRIDE_OPTIONS"),
)
LINKER = ("LIBRARY_PATH", "LPATH", "LD_RUN_PATH", "LDEMULATION", "GNUTARGET")
FRONT_END = ("EDG_BASE", "EDG_MODULES_PATH", "USR_INCLUDE")  # of cudafe++ and cicc
OPTIMISER = ("NV_NVVM_VERSION", "NVVMCCWIZ", "NVVM_IR_VER_CHK", "LLVM_OVERRIDE_PRODUCER")
ASSEMBLER = ("FINALIZER_CUBIE", "FINALIZER_USE_LEGACY_ELF_BUILDER", "CAN_FINALIZE_DEBUG")  # of ptxas
DEVICE = FRONT_END + OPTIMISER + ASSEMBLER

# With these a tool writes a file that its command doesn't name.
SIDE_OUTPUT = ("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "DUMP_KNOBS_TO_FILE")

KEYED = PLAN + HOST + LINKER + DEVICE + SIDE_OUTPUT

_HEAD_BYTES = 4096


def program_places(name: str) -> list[str]:
    """Every path at which a shell would look for a program."""
    if "/" in name:
        return [name]
    return [os.path.join(folder or ".", name) for folder in os.get_exec_path()]


def programs(name: str) -> list[str]:
    """All those of this name, in the order of PATH. A wrapper usually runs the next."""
    return [path for path in program_places(name) if os.path.isfile(path) and os.access(path, os.X_OK)]


def script_head(path: str) -> bytes:
    """Empty unless it is a script."""
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    return head if head.startswith(b"#!") else b""


def may_vary(path: str) -> bool:
    """Whether it is a script that does more than pass its arguments to a fixed program, so that it must be asked."""
    import re  # a direct hit doesn't come here

    head = script_head(path)
    passing = re.fullmatch(rb'#!.*sh\s*\n(?:\s*#.*\n)*\s*(?:exec +)?(/[\w./+-]+) +"\$@"\s*', head)
    if not passing:
        return bool(head)
    target = os.fsdecode(passing[1])
    return not os.path.isfile(target) or bool(script_head(target))


def is_nvcc(path: str) -> bool:
    """By its name, its target's or its text, since asking would mean running any command with odd arguments."""
    names = [os.path.basename(path), os.path.basename(os.path.realpath(path))]
    return any("nvcc" in name for name in names) or b"nvcc" in script_head(path)


def real_nvcc(named: str, entered: Iterable[str]) -> str | None:
    """The first program that does not lead back to us. `entered` have been seen to."""
    looping = {os.path.realpath(path) for path in entered}
    for path in [*programs(named), *programs("nvcc")]:
        if os.path.realpath(path) not in looping and not _is_launcher(path):
            return path
    return None


def _is_launcher(path: str) -> bool:
    """kp-nvcc's own script imports kp_nvcc."""
    head = script_head(path)
    return b"import main" in head and b"kp_nvcc" in head
