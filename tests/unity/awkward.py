"""Random kernel files, made of pieces whose meaning a namespace or a neighbour might change.

Each piece gives a value that tells which meaning it had. With two different names it is harmless, so a
scanner that refuses everything does not pass.
"""

import random
from dataclasses import dataclass

DEVICE = "__device__ __forceinline__"
FALLBACK = 7999
BETTER = 7001
ROUNDS = 3
CHANCE_OF_A_SECOND_PIECE = 0.2


@dataclass(frozen=True)
class Piece:
    value: str
    header: str = ""
    above: str = ""
    below: str = ""
    local: str = ""  # statements before the value


@dataclass(frozen=True)
class KernelFile:
    header: str
    source: str


def function(rng, name, parameter):
    """One of many ways to declare `int name(parameter)`."""
    body = f"{{ return {BETTER}; }}"
    plain = f"{DEVICE} int {name}({parameter}) {body}"
    return rng.choice(
        [
            plain,
            f"static {plain}",
            f"namespace {{ {plain} }}",
            f"inline namespace {name}_version {{ {plain} }}",
            f"namespace {name}_home {{ {plain} }}\nusing namespace {name}_home;",
            f"namespace {name}_home {{ {plain} }}\nusing {name}_home::{name};",
            f"using {name}_alias = {parameter};\n{DEVICE} int {name}({name}_alias) {body}",
            f"typedef {parameter} {name}_alias;\n{DEVICE} int {name}(const {name}_alias) {body}",
            f"{DEVICE} auto {name}({parameter}) -> int {body}",
            f"{DEVICE} int ({name})({parameter}) {body}",
            f"{DEVICE} int {name} [[maybe_unused]] ({parameter}) {body}",
            f"{DEVICE} int {name}({parameter}) <% return {BETTER}; %>",
            f"template <int N = 1> {DEVICE} std::enable_if_t<N < 4, int> {name}({parameter}) {body}",
            f"template <int N = 1, bool = N < 4> {DEVICE} int {name}({parameter}) {body}",
            f"#define DECLARE_{name}(a, b) {DEVICE} int a##b({parameter}) {body}\n"
            f"DECLARE_{name}({name[0]}, {name[1:]})",
        ]
    )


def fallback(name):
    return f"template <class T> {DEVICE} int {name}(T) {{ return {FALLBACK}; }}"


def caller(name):
    return f"template <class T> {DEVICE} int call_{name}(T value) {{ return {name}(value); }}"


def hidden_overload(rng, name, other):
    return Piece(f"{name}(1) + {other}(1.0f)", above=function(rng, name, "int"), below=function(rng, other, "float"))


def later_overload(rng, name, other):
    """A template may find it through a global type, which may only convert to the parameter's."""
    early = f"{fallback(name)}\n{caller(name)}"
    late = function(rng, other, rng.choice(["float4", "decltype(make_float4(0, 0, 0, 0))"]))
    library = f"namespace {name}_library {{\n{early}\n}}"
    qualified = f"{name}_library::call_{name}(float4{{}})"
    return rng.choice(
        [
            Piece(qualified, above=library, below=late),
            Piece(qualified, below=f"{library}\n{late}"),
            Piece(f"call_{name}(float4{{}})", below=f"{early}\n{late}"),
            Piece(f"{name}(float4{{}})", header=library, below=late, local=f"using {name}_library::{name};"),
        ]
    )


def own_type(rng, name, other):
    """A type of the body may lead to a global function of the preamble."""
    library = f"namespace {name}_library {{\n{fallback(name)}\n{caller(name)}\n}}"
    better = f"template <class T> {DEVICE} int {other}(T*) {{ return {BETTER}; }}"
    value = f"{name}_library::call_{name}(static_cast<{name}_type*>(nullptr))"
    above = f"{library}\n{better}"
    return rng.choice(
        [
            Piece(value, above=above, below=f"struct {name}_type {{}};"),
            Piece(value, above=above, below=f"enum class {name}_type {{ item }};"),
            Piece(value, above=better, below=f"{library}\nunion {name}_type {{ int item; }};"),
            Piece(value, above=above, local=f"auto closure = [] {{}}; using {name}_type = decltype(closure);"),
        ]
    )


def completed_type(rng, name, other):
    declaration = rng.choice(
        [
            f"struct {name};\nusing {name}_pointer = {name}*;",
            f"using {name}_pointer = struct {name}*;",
            f"struct {name}_box {{ struct {name}* item; }};\nusing {name}_pointer = decltype({name}_box::item);",
        ]
    )
    return Piece(f"std::is_same_v<{name}_pointer, {other}*>", above=declaration, below=f"struct {other} {{}};")


def reopened_namespace(rng, name, other):
    head = rng.choice(["namespace", "namespace [[]]"])
    return Piece(
        f"{name}::pick(1)",
        above=f"{head} {name} {{ {DEVICE} int pick(int) {{ return {BETTER}; }} }}",
        below=f"namespace {other} {{ {DEVICE} int pick(float) {{ return {FALLBACK}; }} }}",
    )


def opened_in_a_function(rng, name, other):
    better = f"{DEVICE} int {name}(int) {{ return {BETTER}; }}"
    worse = f"{DEVICE} int {other}(float) {{ return {FALLBACK}; }}"
    local = f"using namespace {name}_home;"
    return rng.choice(
        [
            Piece(f"{name}(1)", above=f"namespace {name}_home {{ {better} }}", below=worse, local=local),
            Piece(f"{name}(1)", above=better, below=f"namespace {name}_home {{ {worse} }}", local=local),
        ]
    )


def leaked_macro(rng, name, other):
    macro = name.upper()
    changed = other.upper()
    change = rng.choice(
        [
            f"#undef {changed}",
            f"%:undef {changed}",
            f"#un\\\ndef {changed}",
            f"#undef {changed[0]}\\\n{changed[1:]}",
            f"# /* a\n comment */ undef {changed}",
            f"\f#undef {changed}",
            f"RESTORE_{macro}",
        ]
    )
    header = f"""
        #pragma push_macro("{changed}")
        #define {macro}
        #define RESTORE_{macro} _Pragma("pop_macro(\\"{changed}\\")")
    """
    constant = f"constexpr int {name} ="
    test = f"#ifdef {macro}\n{constant} {BETTER};\n#else\n{constant} {FALLBACK};\n#endif"
    return Piece(name, header=header if "RESTORE" in change else f"#define {macro}", below=f"{test}\n{change}")


def own_place(rng, name, other):
    telling = ["__COUNTER__", "sizeof(__BASE_FILE__)", "sizeof(__PRETTY_FUNCTION__)"]
    harmless = ["__LINE__", "sizeof(__FILE__)", "sizeof(__func__)", "sizeof(__FUNCTION__)", "__INCLUDE_LEVEL__"]
    moved = ["", '#line 70 "elsewhere.cu"', "#if 0\n#line 70\n#endif"]
    if name == other:
        return Piece(
            f"{name}() + __LINE__ + sizeof(__FILE__)",
            header=f"#define {name}() {rng.choice(telling)}",
            above=rng.choice(moved),
        )
    return Piece(f"{name}()", header=f"#define {name}() {rng.choice(harmless)}")


KINDS = [
    hidden_overload,
    later_overload,
    own_type,
    completed_type,
    reopened_namespace,
    opened_in_a_function,
    leaked_macro,
    own_place,
]


def kernel_file(seed):
    """The seeds take the kinds in turn. In every third round, the two names of a piece don't clash."""
    rng = random.Random(seed)
    round_number, kind = divmod(seed, len(KINDS))
    clashes = round_number % ROUNDS != 0
    pieces = [KINDS[kind](rng, "first", "first" if clashes else "second")]
    # Not always, because its being refused would hide what happens to the first.
    if rng.random() < CHANCE_OF_A_SECOND_PIECE:
        pieces.append(rng.choice(KINDS)(rng, "third", "fourth"))
    above = "\n".join(piece.above for piece in pieces)
    below = "\n".join(piece.below for piece in pieces)
    stores = "\n".join(f"{{ {piece.local} out[{index}] = {piece.value}; }}" for index, piece in enumerate(pieces))
    source = f"""\
#include <type_traits>
#include "own.h"
{above}
#include "op.h"
{below}
__global__ void kernel(scalar_t* out) {{
{stores}
}}
void Kernels::twice(kp::Tensor<const scalar_t>, kp::Tensor<scalar_t> out, cudaStream_t stream) {{
  kernel<<<1, 1, 0, stream>>>(out.data());
}}
"""
    return KernelFile("\n".join(piece.header for piece in pieces) + "\n", source)
