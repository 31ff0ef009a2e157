"""Element types."""

from msgspec import Struct

from pipeline.errors import PipelineError, suggestion


class Dtype(Struct, frozen=True):
    cpp: str
    code: int  # DLPack's
    bits: int
    tolerance: float = 0.0  # the default rtol and atol: a few units in the last place
    header: str = ""


DTYPES = {
    "bool": Dtype("bool", 6, 8),
    **{f"int{bits}": Dtype(f"int{bits}_t", 0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": Dtype(f"uint{bits}_t", 1, bits) for bits in (8, 16, 32, 64)},
    "float16": Dtype("__half", 2, 16, 2e-3, "cuda_fp16.h"),
    "float32": Dtype("float", 2, 32, 1e-5),
    "float64": Dtype("double", 2, 64, 1e-10),
    "bfloat16": Dtype("__nv_bfloat16", 4, 16, 1.6e-2, "cuda_bf16.h"),
    "float8_e4m3fn": Dtype("__nv_fp8_e4m3", 10, 8, 0.125, "cuda_fp8.h"),
    "float8_e5m2": Dtype("__nv_fp8_e5m2", 12, 8, 0.25, "cuda_fp8.h"),
    "complex64": Dtype("float2", 5, 64, 1e-5),
    "complex128": Dtype("double2", 5, 128, 1e-10),
}

# No "float" or "int": NumPy and PyTorch disagree on their widths.
_ALIASES = {
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "single": "float32",
    "fp64": "float64",
    "double": "float64",
}


def canonical(spelling: object) -> str:
    name = str(spelling).strip().lower()
    name = _ALIASES.get(name, name)
    if name not in DTYPES:
        raise PipelineError(f"unknown dtype '{spelling}'{suggestion(name, DTYPES)}")
    return name
