// ldmatrix, stmatrix and movmatrix, against CuTe's traits. Those give each thread's bits their place in one sequence,
// both before and after the move. Here every element holds its own place.
#pragma once

#include <cute/tensor.hpp>

#include "cutlass_matrix.cuh"

namespace moves {

// A thread's part: a row of shared memory, or up to four registers.
union Part {
  cute::uint128_t row;
  uint32_t registers[4];

  template <class Element>
  Element& element(int index) {
    return reinterpret_cast<Element*>(this)[index];
  }
};

template <class Registers>
constexpr bool is_in_memory = std::is_same_v<Registers, cute::uint128_t[1]>;

template <class Instruction>
__global__ void move(Part* parts) {
  using Source = typename Instruction::SRegisters;
  using Target = typename Instruction::DRegisters;
  // In reverse, so that a row can't be found without its own address.
  __shared__ cute::uint128_t rows[warp_size];
  cute::uint128_t* own_row = &rows[warp_size - 1 - threadIdx.x];
  Part& part = parts[threadIdx.x];
  *own_row = part.row;
  __syncwarp();
  cute::make_int_sequence<std::extent_v<Source>> each_source;
  cute::make_int_sequence<std::extent_v<Target>> each_target;
  if constexpr (is_in_memory<Source>) {
    cute::detail::explode(Instruction::copy, own_row, each_source, part.registers, each_target);
  } else if constexpr (is_in_memory<Target>) {
    cute::detail::explode(Instruction::copy, part.registers, each_source, own_row, each_target);
    __syncwarp();
    part.row = *own_row;
  } else {
    Instruction::copy(part.registers[0], part.registers[0]);
  }
}

template <class Layout, class Element>
Matrix places_in(int lanes) {
  Matrix places(lanes, cute::size<1>(Layout{}) / bits_in<Element>);
  for (int lane = 0; lane < lanes; ++lane) {
    for (int index = 0; index < places.columns; ++index) {
      places(lane, index) = Element(Layout{}(lane, index * bits_in<Element>) / bits_in<Element>);
    }
  }
  return places;
}

template <class Instruction, class Before, class After, class Element = uint16_t>
void check_layouts(const char* name) {
  // With fewer than four tiles, the later lanes' addresses are not used.
  int lanes_with_results = cute::cosize(After{}) / cute::size<1>(After{});
  Matrix before = places_in<Before, Element>(warp_size);
  Matrix expected = places_in<After, Element>(lanes_with_results);
  Managed<Part> parts(warp_size);
  for (int lane = 0; lane < before.rows; ++lane) {
    for (int index = 0; index < before.columns; ++index) parts[lane].element<Element>(index) = before(lane, index);
  }
  move<Instruction><<<1, warp_size>>>(parts);
  finish_kernels();
  Matrix found(expected.rows, expected.columns);
  for (int lane = 0; lane < found.rows; ++lane) {
    for (int index = 0; index < found.columns; ++index) found(lane, index) = parts[lane].element<Element>(index);
  }
  compare(name, found, expected);
}

template <class Instruction, class Element = uint16_t>
void check(const char* name) {
  using Traits = cute::Copy_Traits<Instruction>;
  check_layouts<Instruction, typename Traits::SrcLayout, typename Traits::DstLayout, Element>(name);
}

inline void run() {
  using namespace cute;
  check<SM75_U32x1_LDSM_N>("ldmatrix.x1");
  check<SM75_U32x2_LDSM_N>("ldmatrix.x2");
  check<SM75_U32x4_LDSM_N>("ldmatrix.x4");
  check<SM75_U16x2_LDSM_T>("ldmatrix.x1.trans");
  check<SM75_U16x4_LDSM_T>("ldmatrix.x2.trans");
  check<SM75_U16x8_LDSM_T>("ldmatrix.x4.trans");
  check<SM90_U32x1_STSM_N>("stmatrix.x1");
  check<SM90_U32x2_STSM_N>("stmatrix.x2");
  check<SM90_U32x4_STSM_N>("stmatrix.x4");
  check<SM90_U16x2_STSM_T>("stmatrix.x1.trans");
  check<SM90_U16x4_STSM_T>("stmatrix.x2.trans");
  check<SM90_U16x8_STSM_T>("stmatrix.x4.trans");
  // It turns what a plain load gives into what a transposing one would.
  using Plain = Copy_Traits<SM75_U32x1_LDSM_N>::DstLayout;
  using Transposed = Copy_Traits<SM75_U16x2_LDSM_T>::DstLayout;
  check_layouts<SM75_U32x1_MOVM_T, Plain, Transposed>("movmatrix");
}

}  // namespace moves
