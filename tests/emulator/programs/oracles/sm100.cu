// CUTLASS's products for sm_100, whose sizes no tile divides, and CuTe's moves.
#include "blackwell_gemms.cuh"
#include "matrix_moves.cuh"
#include "tensor_memory.cuh"

int main(int, char** arguments) {
  using namespace blackwell;
  using cutlass::half_t;
  using cutlass::arch::Sm100;
  using One = Sizes<1, 1, 1>;
  using Alone = Product<Sm100, half_t, half_t, Sizes<64, 64, 64>, One>;
  using Pair = Product<Sm100, half_t, half_t, Sizes<256, 64, 64>, Sizes<2, 1, 1>, RowMajor, RowMajor>;
  using Float8 = Product<Sm100, cutlass::float_e4m3_t, cutlass::float_e5m2_t, Sizes<128, 64, 128>, One>;
  using Float4 = Product<Sm100, NvFloat4, NvFloat4, Sizes<128, 128, 256>, One>;
  std::string part = arguments[1];
  if (part == "float16") Alone::check("float16 on one block", 150, 200, 168);
  if (part == "pair") Pair::check("float16 on a pair", 300, 200, 168);
  if (part == "float8") Float8::check("float8", 150, 200, 336);
  if (part == "nvfp4") Float4::check("NVFP4", 150, 300, 672);
  if (part == "tensor_memory") tensor_memory::run();
  if (part == "matrix_moves") {
    moves::check<cute::SM100_U8x8_LDSM_T, uint8_t>("ldmatrix.m16n16.x1");
    moves::check<cute::SM100_U8x16_LDSM_T, uint8_t>("ldmatrix.m16n16.x2");
    moves::check<cute::SM100_U8x4_STSM_T, uint8_t>("stmatrix.m16n8.x1");
    moves::check<cute::SM100_U8x16_STSM_T, uint8_t>("stmatrix.m16n8.x4");
  }
}
