// The little of the driver that kernel files use: making a tensor map.
#include <cuda.h>
#include <string.h>

#include "../base/gpus.h"
#include "../instructions/tensor_map.h"
#include "errors.h"

using namespace kp::emulator;

namespace {

const Type* type_of(CUtensorMapDataType type) {
  // In the order of CUtensorMapDataType.
  static const char* const names[] = {"u8",  "u16",  "u32", "s32", "u64", "s64",  "f16",  "f32",
                                      "f64", "bf16", "f32", "f32", "f32", "e2m1", "e2m1", "e2m3"};
  return size_t(type) < std::size(names) ? type_named(names[type]) : nullptr;
}

uint32_t shared_row_bits(const TensorMap& map) { return map.box[0] * (map.is_padded ? 8 : map.type->bits); }

// The driver's own rules.
bool is_valid(const TensorMap& map) {
  constexpr uint64_t largest_size = uint64_t(1) << 32;
  constexpr uint64_t largest_stride = uint64_t(1) << 40;
  constexpr int largest_box = 256;
  constexpr int padded_box = 128;
  uint32_t alignment = map.is_padded ? 2 * chunk_bytes : chunk_bytes;
  bool is_right = map.address % alignment == 0 && shared_row_bits(map) % (8 * chunk_bytes) == 0;
  is_right &= map.swizzle.width == chunk_bytes || shared_row_bits(map) <= 8u * map.swizzle.width;
  is_right &= !map.fills_with_nan || (map.type->format && map.type->bits >= 16);
  is_right &= map.sizes[0] * map.type->bits % 8 == 0;
  if (map.is_padded) {
    is_right &= map.box[0] == padded_box && map.sizes[0] % padded_box == 0;
  }
  for (int axis = 0; axis < map.rank; ++axis) {
    is_right &= map.sizes[axis] > 0 && map.sizes[axis] <= largest_size;
    is_right &= map.box[axis] > 0 && map.box[axis] <= largest_box;
    is_right &= map.strides[axis] % alignment == 0 && map.strides[axis] < largest_stride;
  }
  return is_right;
}

CUresult lacks(const char* what) {
  raise({Error::unsupported, format("a tensor map with %s", what)});
  return CUDA_ERROR_NOT_SUPPORTED;
}

cudaError_t find_entry_point(const char* name, void** function, cudaDriverEntryPointQueryResult* status) {
  if (strcmp(name, "cuTensorMapEncodeTiled") != 0) return raise({Error::unsupported, format("'%s'", name)});
  *function = reinterpret_cast<void*>(cuTensorMapEncodeTiled);
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

}  // namespace

CUresult cuTensorMapEncodeTiled(CUtensorMap* result, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  // In the order of CUtensorMapSwizzle, whose later names CUDA 12.0 lacks. One of them also flips half of a chunk.
  constexpr Swizzle swizzles[] = {{}, {32}, {64}, {128}, {128, 32}, {0}, {128, 64}};
  constexpr int first_padded_type = 14;
  if (rank < 1 || rank > TensorMap::most_dimensions || !type_of(type)) return CUDA_ERROR_INVALID_VALUE;
  if (KP_OF_GPU(gpu.sm < 90)) return CUDA_ERROR_NOT_SUPPORTED;
  if (interleave != CU_TENSOR_MAP_INTERLEAVE_NONE) return lacks("an interleaved layout");
  if (size_t(swizzle) >= std::size(swizzles) || !swizzles[swizzle].width) return lacks("this swizzle");

  TensorMap map = {};
  map.magic = TensorMap::valid;
  map.rank = rank;
  map.swizzle = swizzles[swizzle];
  map.is_padded = int(type) >= first_padded_type;
  map.fills_with_nan = fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  map.rounds_to_tf32 = type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 || type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ;
  map.address = uint64_t(address);
  map.type = type_of(type);
  for (cuuint32_t axis = 0; axis < rank; ++axis) {
    if (steps[axis] != 1) return lacks("element strides");
    map.sizes[axis] = sizes[axis];
    map.strides[axis] = axis == 0 ? 0 : strides[axis - 1];
    map.box[axis] = std::min<cuuint32_t>(box[axis], UINT16_MAX);
  }
  if (!is_valid(map)) return CUDA_ERROR_INVALID_VALUE;
  if (shared_row_bits(map) < 8u * map.swizzle.width) return lacks("a box that is narrower than its swizzle");
  *result = {};
  memcpy(result, &map, sizeof map);
  return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  return find_entry_point(name, function, status);
}

cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long,
                                    cudaDriverEntryPointQueryResult* status) {
  return find_entry_point(name, function, status);
}

KP_PER_THREAD_NAME(cudaGetDriverEntryPointByVersion, ptsz);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // programs still call it
KP_PER_THREAD_NAME(cudaGetDriverEntryPoint, ptsz);
#pragma GCC diagnostic pop
