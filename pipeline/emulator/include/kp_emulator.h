// Stands above every source that the emulator compiles, as cuda_runtime.h does under nvcc.
#pragma once

#include <stddef.h>

// The compiler doesn't instrument these, so they go through the runtime's checks under other names.
extern "C" {
void* memcpy(void*, const void*, size_t) noexcept __asm__("kp_emulator_memcpy");
void* memset(void*, int, size_t) noexcept __asm__("kp_emulator_memset");
}

#include <assert.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>
#include <device_launch_parameters.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <exception>
#include <limits>
#include <optional>
#include <type_traits>

// Always inlined, so that a fault is reported at the caller's line.
#define KP_INLINE inline __attribute__((always_inline))

#include "kp_threads.h"
// These need the above.
#include "kp_atomics.h"
#include "kp_launch.h"
#include "kp_math.h"
#include "kp_warp.h"
// And this needs those.
#include "kp_half.h"

// These must survive preprocessing: pipeline/emulator/rewrite.py translates them.
#undef __global__
#undef __shared__
#undef __launch_bounds__
#undef __noinline__

#undef __maxnreg__
#define __maxnreg__(count)
#undef __inline_hint__
#define __inline_hint__
#undef __cluster_dims__
#define __cluster_dims__(...) __attribute__((error("thread block clusters")))
#define __builtin_assume(condition) ((void)0)

// Only now, or the toolkit's headers would have taken their device branches.
#define __CUDACC__ 1
#define __NVCC__ 1
