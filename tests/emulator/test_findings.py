"""What the runtime says of each bug in programs/bugs.cu."""

import pytest

from tests.support.programs import SM_90A, place_of

ERRORS = {
    "copy_not_waited_for": "missing wait: thread (0, 0, 0) reads 4 bytes at offset 128 of shared 'tile'",
    "copy_of_another_thread": "race: thread (32, 0, 0) reads 4 bytes at offset 0 of shared 'tile'",
    "bulk_load_not_waited_for": "which an asynchronous copy still owns",
    "source_of_store_overwritten": "missing wait: thread (0, 0, 0) writes 4 bytes at offset 4 of shared 'tile'",
    "too_many_bytes_expected": "deadlock:\n  thread (0, 0, 0) waits for the mbarrier at offset 0 of shared 'full' "
    "(phase 0 lacks 0 of 1 arrivals and 256 bytes)",
    "mbarrier_used_before_barrier": "race: thread (32, 0, 0) reads 8 bytes at offset 0 of shared 'full'",
    "operand_of_wgmma_overwritten": "which a wgmma still owns",
    "accumulator_not_waited_for": "uses an accumulator",
    "volatile_as_barrier": "which thread (1, 0, 0) wrote",
    "fence_for_one_block": "which thread (0, 0, 0) of another block wrote",
    "last_index_taken_for_last_block": "which thread (0, 0, 0) of another block wrote",
    "wgmma_without_proxy_fence": "missing proxy fence: a wgmma reads 16 bytes at offset 0 of shared 'tile'",
    "proxy_fence_after_barrier": "missing proxy fence: an asynchronous copy reads 256 bytes at offset 0 "
    "of shared 'tile', which thread (1, 0, 0) wrote",
    "proxy_fence_of_one_writer": "which thread (1, 0, 0) wrote. Each writer needs fence.proxy.async",
    "atomic_after_proxy_fence": "missing proxy fence",
    "proxy_fence_for_global_memory": "missing proxy fence",
    "first_block_zeroes_sum": "race: thread (1, 0, 0) atomically updates 4 bytes at offset 0 of scratch memory, "
    "which thread (0, 0, 0) of another block wrote",
    "last_block_zeroes_sum": "block (2, 0, 0): race: thread (0, 0, 0) writes 4 bytes",
    "store_behind_volatile_store": "block (1, 0, 0): race: thread (0, 0, 0) writes 4 bytes",
    "read_behind_volatile_reads": "which thread (0, 0, 0) of another block read",
    "last_lane_past_the_end": "out of bounds: thread (31, 0, 0) reads 4 bytes at offset 4096",
    "first_lane_before_the_start": "out of bounds: thread (0, 0, 0) writes 4 bytes at offset -4",
    "middle_lane_far_away": "out of bounds: thread (7, 0, 0) writes 4 bytes at offset 4096",
    "one_lane_misaligned": "misaligned access: thread (9, 0, 0) writes 8 bytes at offset 76",
    "two_lanes_store_to_one_word": "race: thread (20, 0, 0) writes 4 bytes at offset 12 of scratch memory, "
    "which thread (3, 0, 0) wrote",
    "warps_overlap_by_one_word": "race: thread (32, 0, 0) writes 16 bytes at offset 496 of scratch memory, "
    "which thread (31, 0, 0) wrote",
    "word_of_another_lanes_vector": "at offset 104 of scratch memory, which thread (6, 0, 0) wrote",
    "one_lane_past_the_barrier": "race: thread (31, 0, 0) reads 4 bytes at offset 0",
    "race_after_many_accesses": "at offset 2068 of scratch memory, which thread (5, 0, 0) of another block wrote",
    "misaligned_in_shared": "misaligned access: thread (0, 0, 0) reads 16 bytes at offset 4 of shared 'tile'",
    "barrier_that_cannot_fill": "deadlock:\n  thread (0, 0, 0) waits at a named barrier",
    "flag_never_set": "deadlock:\n  thread (0, 0, 0) spins on offset 0 of",
    "two_barriers": "divergent barrier: thread (0, 0, 0) waits in __syncthreads",
    "failed_assertion": "the assertion 'T < 3' failed in thread (3, 0, 0)",
    "texture": "the emulator can't run the instruction 'tex.1d.v4.s32.s32'",
    "neighbour_has_exited": "uses shared 'mine' of a block that has exited",
    "host_pointer": "which is a host pointer",
    "target_read_after_wait_for_source": "which an asynchronous copy still owns",
    "relaxed_cluster_barrier": "race: thread (0, 0, 0) reads 4 bytes",
    "two_arrivals_in_cluster": "arrives twice at its cluster's barrier",
    "seventeenth_barrier": "uses barrier 16, where a block has 16",
    "barrier_for_half_a_warp": "uses a barrier for 48 threads, which is no multiple of 32",
    "barrier_with_two_counts": "threads, while others use it for",
    "mbarrier_for_nobody": "gives an mbarrier a count of 0",
    "more_arrivals_than_lack": "arrives 3 times at an mbarrier that lacks 2 arrivals",
    "phase_ended_without_completion": "ends a phase with .noComplete",
    "mbarrier_invalidated": "after it was invalidated or overwritten",
    "registers_beyond_the_pool": "deadlock:",
    "deep_recursion": "its recursion needs over 1024 bytes. Raise cudaLimitStackSize",
    "wmma_misaligned": "misaligned access",
    "wmma_with_a_pointer_each": "thread (1, 0, 0) gives another pointer than the first thread of its warp",
    "source_larger_than_copy": "gives a cp.async of 16 bytes a source of 20",
    "atomic_on_local_memory": "uses an atomic on local memory",
    "matrix_in_global_memory": "moves a matrix that is not in shared memory",
    "box_misaligned": "starts a box at element 1 of a row, which is not a multiple of 4",
    "box_stored_before_the_start": "stores a box at a negative coordinate",
}

HAZARDS = {
    "shuffle_as_barrier": "with only a shuffle or a vote between them",
    "alignment_not_declared": "Declare it with __align__(16)",
    "race_on_device_array": "race: thread (0, 0, 0) reads 4 bytes at offset 0 of __device__ 'table'",
    "wgmma_without_fence": "with no wgmma.fence before it",
    "too_many_arrivals": "an mbarrier has ended 3 phases since anybody waited for it",
    "wmma_lines_overlap": "gives wmma a stride that is shorter than a line",
    "local_overrun": "reads 4 bytes at offset 16 of a local array",
    "device_array_overrun": "writes 4 bytes at offset 16 of __device__ 'table'",
}


@pytest.fixture(scope="module")
def program(emulator):
    return emulator.build("bugs.cu", SM_90A, ["-lineinfo"])


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_ends_the_launch(program, name):
    run = program.run(name, timeout=20)
    assert run.status != 0
    assert ERRORS[name] in run
    assert place_of(name) in run


@pytest.mark.parametrize("name", HAZARDS)
def test_what_a_gpu_may_forgive_is_a_hazard(program, name):
    run = program.run(name)
    assert run.status == 0, run
    assert HAZARDS[name] in run
    assert place_of(name) in run
    assert f"kernel '{name}'" in run


@pytest.mark.parametrize(
    ("name", "error"),
    [("cluster_does_not_divide_grid", 912), ("pitch_under_width", 12), ("copy_of_no_kind", 21), ("host_as_device", 1)],
)
def test_what_cuda_refuses_is_refused(program, name, error):
    assert f"error {error}:" in program.run(name)


@pytest.mark.parametrize(
    ("name", "own", "other"),
    [
        ("copy_not_waited_for", "thread (0, 0, 0) reads it", "the copy starts"),
        ("accumulator_not_waited_for", "uses it", "the wgmma starts"),
        ("proxy_fence_for_global_memory", "thread (0, 0, 0) starts it", "thread (0, 0, 0) wrote it"),
        ("fence_for_one_block", "thread (0, 0, 0) reads it", "thread (0, 0, 0) of another block wrote it"),
    ],
)
def test_each_end_has_a_line_after_the_cause(program, name, own, other):
    cause, own_end, other_end = program.run(name).output.splitlines()[-3:]
    assert "bugs.cu" not in cause
    assert f"{own} at " in own_end
    assert own_end.endswith(place_of(name))
    assert other_end.startswith(f"  {other} at ")


def test_a_name_that_is_too_long_to_demangle_is_still_short(program):
    assert "kernel 'deeply_templated', block" in program.run("long_name")
