// The shapes of tcgen05.ld and tcgen05.st, against CuTe's traits. Each half of a word holds its own place.
#pragma once

#include <cute/tensor.hpp>

#include "../blackwell.h"
#include "cutlass_matrix.cuh"

namespace tensor_memory {

constexpr int columns = 32;
constexpr int halves = 2 * columns;  // in a lane

// `memory` has each lane's words, and `registers` each thread's. The plain shape fills and empties tensor memory.
template <class Load, class Store, int count>
__global__ void move(uint32_t* memory, uint32_t* registers, bool loads) {
  uint32_t start = allocate(columns);
  uint32_t* lane = memory + threadIdx.x * columns;
  uint32_t* own = registers + threadIdx.x * columns;
  cute::make_int_sequence<count> each;
  cute::make_int_sequence<1> one;
  for (int column = 0; column < columns; ++column) store_word(start + column, lane[column]);
  wait_for_tensor_stores();
  if (loads) {
    uint32_t loaded[count];
    cute::detail::explode(Load::copy, &start, one, loaded, each);
    wait_for_tensor_loads();
    for (int index = 0; index < count; ++index) own[index] = loaded[index];
  } else {
    cute::detail::explode(Store::copy, own, each, &start, one);
    wait_for_tensor_stores();
    for (int column = 0; column < columns; ++column) lane[column] = load_word(start + column);
  }
  deallocate(start, columns);
}

// A store undoes the load of the same shape.
template <class Load, class Store>
void check(const char* name) {
  using Traits = cute::Copy_Traits<Load>;
  constexpr int count = std::extent_v<typename Load::DRegisters>;
  Managed<uint16_t> memory(warp_size * halves), registers(warp_size * halves);
  auto run = [&](bool loads) {
    move<Load, Store, count><<<1, warp_size>>>((uint32_t*)&memory[0], (uint32_t*)&registers[0], loads);
    finish_kernels();
  };
  for (int place = 0; place < warp_size * halves; ++place) memory[place] = place;
  run(/*loads=*/true);
  memset(memory, 0, warp_size * halves * sizeof(uint16_t));
  run(/*loads=*/false);
  Matrix found(2 * warp_size, 2 * count), expected(2 * warp_size, 2 * count);
  for (int thread = 0; thread < warp_size; ++thread) {
    for (int half = 0; half < 2 * count; ++half) {
      int bit = typename Traits::ValID{}(typename Traits::DstLayout{}(thread, 16 * half));
      int place = bit / cute::TMEM::DP_b::value * halves + bit % cute::TMEM::DP_b::value / 16;
      expected(thread, half) = expected(warp_size + thread, half) = place;
      found(thread, half) = registers[thread * halves + half];
      found(warp_size + thread, half) = memory[place];
    }
  }
  compare(name, found, expected);
}

#define CHECK(shape) check<cute::SM100_TMEM_LOAD_##shape, cute::SM100_TMEM_STORE_##shape>(#shape)

inline void run() {
  CHECK(32dp32b4x);
  CHECK(16dp32b4x);
  CHECK(16dp64b4x);
  CHECK(16dp128b4x);
  CHECK(16dp256b2x);
  CHECK(32dp32b4x_16b);
  CHECK(16dp32b4x_16b);
  CHECK(16dp256b1x_16b);
}

#undef CHECK

}  // namespace tensor_memory
