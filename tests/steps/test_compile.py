"""The stage cache under doit."""

import re
import shutil

from tests.support.projects import FILL

ARCHS = '["10.0", "120-virtual"]'


def test_each_stage_is_cached_by_its_own_inputs(cold):
    cold.sources(archs=ARCHS, fill=FILL + "int host() { return 1; }\n")
    cold.edit("kernels/src/fill.cu", "int host()", "#if __CUDA_ARCH__ == 1200\nstruct Newer;\n#endif\nint host()")
    run = cold.doit("compile")
    everything = {"object": 1, "preprocess": 3, "cudafe++": 1, "cicc": 2, "ptxas": 1, "fatbinary": 1}
    everything |= {"host compile": 1, "assemble": 1}
    assert run.stages("run") == everything
    assert run.stages("cached") == {}
    assert run.stages("uncacheable") == {"ptxas verify": 1}
    first = cold.contents("build/src")

    shutil.rmtree(cold / "build")
    run = cold.doit("compile", "debug=1")
    assert run.stages("run") == {}
    assert run.stages("uncacheable") == {}
    assert run.stages("cached") == {"object": 1}
    assert "$ " not in run
    assert cold.contents("build/src") == first

    cold.edit("kernels/src/fill.cu", "return 1", "return 2")
    run = cold.doit("compile")
    assert run.stages("cached") == {"ptxas": 1, "fatbinary": 1}
    assert run.stages("uncacheable") == {"ptxas verify": 1}
    assert cold.contents("build/src") != first


def test_bad_assembly_for_a_ptx_only_target_fails_every_time(cold):
    bad = '__global__ void k() {\n#if __CUDA_ARCH__ >= 1200\n asm volatile("not.an.instruction;");\n#endif\n}\n'
    cold.sources(archs=ARCHS, fill=FILL).doit("compile")
    cold.sources(archs=ARCHS, fill=bad)
    for _ in range(2):
        run = cold.fails("compile")
        assert "ptxas" in run.error("compile:src/fill.cu")
        assert run.stages("uncacheable") == {"ptxas verify": 1}
        assert "host compile" not in run.stages("run") | run.stages("cached")
        assert not (cold / "build/src/src/fill.cu.o").exists()


def test_ptx_that_nvcc_would_not_verify_is_verified(cold):
    newer = '__global__ void k(unsigned* p) { asm volatile("mov.u32 %0, %%clusterid.x;" : "=r"(*p)); }\n'
    run = cold.sources(archs='["80-virtual"]', fill=newer).fails("compile")
    assert "clusterid" in run.error("compile:src/fill.cu")
    assert run.stages("uncacheable") == {"ptxas verify": 1}


SERIALISED = """
#define PRODUCT asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%0, %1}, %2, %2, 1, 1, 1, 0, 0;" \\
                             : "+r"(a), "+r"(b) : "l"(tile))
__global__ void k(int* p, unsigned long tile) {
  int a = p[0], b = p[1];
  asm volatile("wgmma.fence.sync.aligned;");
  PRODUCT;
  a ^= p[2];
  PRODUCT;
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
  *p = a + b;
}
"""


def test_ptxas_remarks_are_shown_on_a_hit_too(cold):
    cold.sources(archs='["9.0a"]', fill=SERIALISED)
    for _ in range(2):
        run = cold.doit("compile")
        assert re.search(r"\(C75\d\d\)", run.output), run
        assert "registers, " not in run
        shutil.rmtree(cold / "build")


def test_warnings_are_shown_on_a_hit_too(cold):
    cold.sources(fill="__global__ void k() { int unused; }\n")
    assert '"unused" was declared but never referenced' in cold.doit("compile")
    cold.doit("clean")
    run = cold.doit("compile")
    assert run.stages("cached") == {"object": 1}
    assert '"unused" was declared but never referenced' in run


def test_an_undefined_symbol_fails_the_link(project):
    run = project.sources(fill="void missing();\nvoid call() { missing(); }\n").fails()
    assert "undefined reference to `missing()'" in run.error("link")
    assert not (project / "build/lib/demo").exists()


def test_an_architecture_that_nvcc_lacks_is_named(project):
    assert "has no sm_21; it has" in project.sources(archs='"2.1"', fill=FILL).fails("compile")
