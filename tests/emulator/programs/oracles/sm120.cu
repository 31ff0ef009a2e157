// CUTLASS's product for sm_120.
#include "blackwell_gemms.cuh"

// CUTLASS's own size is unsigned. g++ 12 and nvcc then give the kernel different names, and no GPU could launch it.
template <>
struct cutlass::gemm::collective::detail::blockscaled::blockscaled_type<cutlass::gemm::collective::KernelScheduleAuto,
                                                                        blackwell::NvFloat4> {
  using sf_type = float_ue4m3_t;
  using data_type = float_e2m1_t;
  static constexpr int SfVectorSize = 16;
};

int main() {
  using namespace blackwell;
  using Float4 = Product<cutlass::arch::Sm120, NvFloat4, NvFloat4, Sizes<128, 128, 128>, Sizes<1, 1, 1>>;
  Float4::check("NVFP4", 150, 300, 352);
}
