"""What ships and was never run."""

import re
from collections.abc import Iterable, Sequence

from pipeline.device.outcome import Outcome
from pipeline.emulator.build import ptx_for
from pipeline.model.archs import Target
from pipeline.model.findings import Finding, Found
from pipeline.model.op import Op
from pipeline.nvcc.compiler import Built
from pipeline.unity import kernel_names

_ENTRY = rb"\.entry\s+([\w$]+)"
_PROBE = r"\bcub::.*EmptyKernel"  # CUB only asks this one which architecture it was built for
_MOST_NAMED = 6


def unlaunched(op: Op, objects: Iterable[tuple[Built, Target]], outcomes: Sequence[Outcome]) -> list[Finding]:
    """A file is compiled whole for each variant and target. So a kernel that host code never picks for one of them
    counts as launched if another's kernel of that name was.
    """
    codes = {(id(code), target): (code, target) for built, target in objects for code in built.device_code}
    texts = [ptx.text for code, target in codes.values() if (ptx := ptx_for(code, target))]
    shipped = {name.decode() for text in texts for name in re.findall(_ENTRY, text)}
    launched = {kernel for outcome in outcomes for kernel in outcome.launched}
    calls = {
        kernel: call for outcome in outcomes for kernel, call in outcome.unlaunched.items() if kernel not in launched
    }
    if not (shipped - launched or calls):
        return []
    mangled = sorted({*shipped, *launched, *calls})
    names = {kernel: name.text for kernel, name in zip(mangled, kernel_names.read(mangled), strict=True)}
    lines = {names[kernel]: f"add the check {call}" for kernel, call in sorted(calls.items())}
    for name in sorted({names[kernel] for kernel in shipped} - {names[kernel] for kernel in launched}):
        if not re.search(_PROBE, name):
            lines.setdefault(name, "no call that was tried picks it")
    if not lines:
        return []
    listed = [f"  {kernel_names.shortened(name)}: {how}" for name, how in lines.items()]
    shown = list(dict.fromkeys(listed))[:_MOST_NAMED]
    more = [f"  and {len(listed) - len(shown)} more"] if len(listed) > len(shown) else []
    start = f"{op.name}: no check launched {len(lines)} of the {len(set(names.values()))} kernels that it ships"
    return [Finding(Found.UNLAUNCHED_KERNEL, "\n".join([start, *shown, *more]))]
