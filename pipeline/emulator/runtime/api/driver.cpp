// The little of the driver that kernel files use: making a tensor map.
#include <cuda.h>
#include <string.h>

#include "../instructions/tensor_map.h"
#include "errors.h"

using namespace kp::emulator;

namespace {

const Type* type_of(CUtensorMapDataType type) {
  // In the order of CUtensorMapDataType.
  static const char* const names[] = {"u8",  "u16", "u32",  "s32", "u64", "s64", "f16",
                                      "f32", "f64", "bf16", "f32", "f32", "f32"};
  return size_t(type) < std::size(names) ? type_named(names[type]) : nullptr;
}

// The driver's own rules.
bool is_valid(const TensorMap& map) {
  constexpr uint64_t largest_size = uint64_t(1) << 32;
  constexpr uint64_t largest_stride = uint64_t(1) << 40;
  constexpr int largest_box = 256;
  uint32_t row_bytes = map.box[0] * map.strides[0];
  bool is_right = map.address % chunk_bytes == 0 && row_bytes % chunk_bytes == 0;
  is_right &= !map.swizzle_bytes || row_bytes <= map.swizzle_bytes;
  for (int axis = 0; axis < map.rank; ++axis) {
    is_right &= map.sizes[axis] > 0 && map.sizes[axis] <= largest_size;
    is_right &= map.box[axis] > 0 && map.box[axis] <= largest_box;
    is_right &= axis == 0 || (map.strides[axis] % chunk_bytes == 0 && map.strides[axis] < largest_stride);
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
  if (rank < 1 || rank > TensorMap::most_dimensions) return CUDA_ERROR_INVALID_VALUE;
  if (!type_of(type)) return lacks("packed elements");
  if (interleave != CU_TENSOR_MAP_INTERLEAVE_NONE) return lacks("an interleaved layout");
  if (swizzle > CU_TENSOR_MAP_SWIZZLE_128B) return lacks("this swizzle");

  TensorMap map = {};
  map.magic = TensorMap::valid;
  map.rank = rank;
  map.swizzle_bytes = swizzle == CU_TENSOR_MAP_SWIZZLE_NONE ? 0 : chunk_bytes << swizzle;
  map.fills_with_nan = fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  map.rounds_to_tf32 = type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 || type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ;
  map.address = uint64_t(address);
  map.type = type_of(type);
  for (cuuint32_t axis = 0; axis < rank; ++axis) {
    if (steps[axis] != 1) return lacks("element strides");
    map.sizes[axis] = sizes[axis];
    map.strides[axis] = axis == 0 ? map.type->width() / 8 : strides[axis - 1];
    map.box[axis] = std::min<cuuint32_t>(box[axis], UINT16_MAX);
  }
  if (!is_valid(map)) return CUDA_ERROR_INVALID_VALUE;
  if (map.box[0] * map.strides[0] < map.swizzle_bytes) return lacks("a box that is narrower than its swizzle");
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
