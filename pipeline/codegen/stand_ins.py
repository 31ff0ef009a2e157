"""Headers with the names of PyTorch's, for kernel files that take only types and checks from those."""

from pipeline.codegen.renderer import support

_TYPES = ("BFloat16", "Exception", "Float8_e4m3fn", "Float8_e5m2", "Half")
_NAMES = (
    *(f"{folder}/util/{name}.h" for folder in ("c10", "torch/headeronly") for name in _TYPES),
    "ATen/cuda/Exceptions.h",
    "c10/cuda/CUDAException.h",
    "c10/macros/Macros.h",
    "c10/util/Optional.h",
    "torch/headeronly/macros/Macros.h",
)


def headers() -> dict[str, str]:
    forwarding = {name: f'#include "{"../" * name.count("/")}kp_c10.h"\n' for name in _NAMES}
    return support("kp_abi.h", "kp_c10.h") | forwarding
