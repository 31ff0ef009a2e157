// CUTLASS's products for Blackwell, each as its own builders put it together.
#pragma once

#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <cutlass/util/packed_stride.hpp>

#include "cutlass_matrix.cuh"

namespace blackwell {

using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

template <int... sizes>
using Sizes = cute::Shape<cute::Int<sizes>...>;

template <class T, class = void>
struct Unscaled {
  using Type = T;
};
template <class T>
struct Unscaled<T, std::void_t<typename T::ScaleFactorType>> {
  using Type = typename T::DataType;
};

// Gives each block of `values` a scale in memory, and multiplies it by that. A row of `values` runs along k.
template <class Scale, class Layout>
void scale_blocks(Matrix& values, Scale* scales, Layout layout) {
  for (int row = 0; row < values.rows; ++row) {
    for (int column = 0; column < values.columns; ++column)
      scales[layout(row, column, 0)] = Scale(1 << random_below(3));
    for (int column = 0; column < values.columns; ++column)
      values(row, column) *= float(scales[layout(row, column, 0)]);
  }
}

template <class Arch, class A, class B, class Tile, class Cluster, class LayoutA = RowMajor,
          class LayoutB = ColumnMajor, class Schedule = cutlass::gemm::collective::KernelScheduleAuto>
struct Product {
  using ValueA = typename Unscaled<A>::Type;
  using ValueB = typename Unscaled<B>::Type;
  static constexpr bool is_scaled = !std::is_same_v<A, ValueA>;
  static constexpr bool is_padded = bits_in<ValueA> != 4 || bits_in<ValueB> != 4 || !is_scaled;
  static constexpr int a_alignment = bits_in<ValueA> < 8 && is_padded ? 128 : 128 / bits_in<ValueA>;
  static constexpr int b_alignment = bits_in<ValueB> < 8 && is_padded ? 128 : 128 / bits_in<ValueB>;
  using Class =
      std::conditional_t<is_scaled, cutlass::arch::OpClassBlockScaledTensorOp, cutlass::arch::OpClassTensorOp>;
  using Sum = std::conditional_t<is_integer<ValueA>, int, float>;
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      Arch, Class, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, Sum, float, void, RowMajor, 4, float,
      RowMajor, 4, cutlass::epilogue::collective::EpilogueScheduleAuto>::CollectiveOp;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      Arch, Class, A, LayoutA, a_alignment, B, LayoutB, b_alignment, Sum, Tile, Cluster,
      cutlass::gemm::collective::StageCount<2>, Schedule>::CollectiveOp;
  using Kernel = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue>;
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

  // A block gets several tiles of a large enough m and n, and a large enough k goes round the stages.
  static void check(const char* name, int m, int n, int k) {
    Matrix left(m, k, small_numbers);
    Matrix right(n, k, small_numbers);
    Stored<ValueA, LayoutA> a(left);
    Stored<ValueB, LayoutB> b(transposed(right));
    Stored<float, RowMajor> d{Matrix(m, n)};
    typename Gemm::Arguments arguments = {cutlass::gemm::GemmUniversalMode::kGemm, {m, n, k, 1}};
    auto& factors = arguments.mainloop;
    factors.ptr_A = reinterpret_cast<decltype(factors.ptr_A)>(a.ref.data());
    factors.ptr_B = reinterpret_cast<decltype(factors.ptr_B)>(b.ref.data());
    factors.dA = cutlass::make_cute_packed_stride(typename Kernel::StrideA{}, {m, k, 1});
    factors.dB = cutlass::make_cute_packed_stride(typename Kernel::StrideB{}, {n, k, 1});
    arguments.epilogue.ptr_D = d.memory;
    arguments.epilogue.dD = cutlass::make_cute_packed_stride(typename Kernel::StrideD{}, {m, n, 1});
    Managed<char> a_scales((m + 128) * k);
    Managed<char> b_scales((n + 128) * k);
    if constexpr (is_scaled) {
      using Scale = typename A::ScaleFactorType;
      factors.layout_SFA = Mainloop::Sm1xxBlkScaledConfig::tile_atom_to_shape_SFA(arguments.problem_shape);
      factors.layout_SFB = Mainloop::Sm1xxBlkScaledConfig::tile_atom_to_shape_SFB(arguments.problem_shape);
      factors.ptr_SFA = reinterpret_cast<Scale*>(&a_scales[0]);
      factors.ptr_SFB = reinterpret_cast<Scale*>(&b_scales[0]);
      scale_blocks(left, const_cast<Scale*>(factors.ptr_SFA), factors.layout_SFA);
      scale_blocks(right, const_cast<Scale*>(factors.ptr_SFB), factors.layout_SFB);
    }
    cutlass::Status status = Gemm::can_implement(arguments);
    if (status == cutlass::Status::kSuccess) status = Gemm().run(arguments);
    finish_kernels();
    if (status != cutlass::Status::kSuccess) return report(name, 0, cutlassGetStatusString(status));
    compare(name, d.read(), multiply_add(left, transposed(right), Matrix(m, n)));
  }
};

using NvFloat4 = cutlass::nv_float4_t<cutlass::float_e2m1_t>;

}  // namespace blackwell
