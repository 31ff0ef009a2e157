"""The benchmark of planted bugs: its rules, its list of survivors, and a sample of its campaign."""

import re
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))

from mutation import SEED, excuses
from mutation_builds import KERNELS, Builds, Fate, UnclearFailure, every_op, reads, verdict_of
from mutation_rules import RULES, drawn, every_mutant, mutants_of

MUTANTS = every_mutant(KERNELS)
SAMPLE_SIZE = 4


def planted(source, kind):
    return [mutant.text for mutant in mutants_of("k.cu", source) if mutant.kind == kind]


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        ("off by one", "if (i < n) f();", "if (i <= n) f();"),
        ("off by one", "x = a[i + 1];", "x = a[i];"),
        ("dropped tail", "n = ceil_div(x.size(0), T);", "n = (x.size(0) / (T));"),
        ("dropped tail", "for (; i < n; ++i) f();", "for (; i < n - 1; ++i) f();"),
        ("dropped tail", "if (i < m && j < n) f();", "if (i < m && true) f();"),
        ("dropped barrier", "  __syncthreads();", "  (void)0;"),
        ("dropped barrier", '  asm volatile("fence.proxy.async;" ::: "memory");', "  (void)0;"),
        ("dropped wait", "if (lap) ring.full[slot].wait(lap);", "if (lap) (void)0;"),
        ("wrong stride", "i = row * x.stride(0);", "i = row * x.size(1);"),
        ("wrong constant", "int n = 16;", "int n = (16 * 2);"),
        ("wrong operator", "sum += x;", "sum = x;"),
    ],
)
def test_a_rule_plants_its_bug(kind, right, wrong):
    assert wrong in planted(right, kind)


@pytest.mark.parametrize(
    "source",
    [
        "// i < 1",
        "f(/* a + 1 */ a);",
        'refuse("k < 8");',
        "#include <a/1/b.h>",
        "#pragma unroll 4",
        "static_assert(N >= 2);",
        "{% for i in range(N + 1) %}a{{ i + 1 }}{% endfor %}",
        "Pack<T, N>* items;",
        "void wait(int phase);",
    ],
)
def test_what_is_not_logic_is_left_alone(source):
    assert not list(mutants_of("k.cu", source))


def test_a_name_outlives_an_edit_above_it():
    source = "int n = 16;\n"
    before = [mutant.name for mutant in mutants_of("k.cu", source)]
    after = [mutant.name for mutant in mutants_of("k.cu", f"// A comment.\n{source}")]
    assert before == after


def test_no_two_mutants_share_a_name():
    assert len({mutant.name for mutant in MUTANTS}) == len(MUTANTS)


def test_no_bug_is_planted_twice():
    assert len({mutant.text for mutant in MUTANTS}) == len(MUTANTS)


def test_every_op_has_mutants():
    assert {op.source for op in every_op()} <= {mutant.file for mutant in MUTANTS}


def test_a_draw_starts_with_every_kind():
    first_turn = drawn(MUTANTS, SEED)[: len(RULES)]
    assert [mutant.kind for mutant in first_turn] == list(RULES)


def test_a_draw_follows_its_seed_alone():
    assert drawn(MUTANTS, 1) == drawn(reversed(MUTANTS), 1)
    assert drawn(MUTANTS, 1) != drawn(MUTANTS, 2)


def test_a_header_reaches_an_op_through_another():
    assert reads("include/ampere.cuh", "include/common.cuh")
    assert not reads("softmax/softmax.cu", "include/ampere.cuh")


def test_every_listed_survivor_is_a_mutant():
    assert set(excuses()) <= {mutant.name for mutant in MUTANTS}


@pytest.mark.parametrize(
    ("error", "fate"),
    [
        ("error: compile:k: nvcc failed", Fate.UNCOMPILED),
        ("error: tune:k: k.cu: the default N=1 did not compile on the emulator: nvcc failed", Fate.UNCOMPILED),
        ("error: tune:k: k.cu: command exited with status 1\n  $ /bin/nvcc -c k.cu", Fate.UNCOMPILED),
        ("error: tune:k: k.cu: the emulator can't run a texture", Fate.UNRUN),
        ("error: tune:k: k.cu: the default N=1 gave a wrong answer on the emulator: with n=1", Fate.CAUGHT),
    ],
)
def test_only_a_failure_at_run_time_is_a_catch(error, fate):
    assert verdict_of(1, error).fate == fate


def test_a_failure_of_the_machine_is_no_verdict():
    with pytest.raises(UnclearFailure):
        verdict_of(1, "error: tune:k: No space left on device")


def sample():
    """From a draw other than the published one. Listed survivors are left out, since each needs whole builds."""
    unlisted = [mutant for mutant in drawn(MUTANTS, SEED + 1) if mutant.name not in excuses()]
    # The emulator can't see that a tcgen05.fence is missing.
    return [mutant for mutant in unlisted if not re.search("fence_(before|after)_", mutant.name)][:SAMPLE_SIZE]


@pytest.mark.parametrize("mutant", sample(), ids=lambda mutant: mutant.kind)
@pytest.mark.slow
def test_a_seeded_sample_is_caught(mutant, tmp_path, shared_cache):
    assert Builds(tmp_path, shared_cache).judge(mutant).fate == Fate.CAUGHT, mutant.name
