#include <c10/cuda/CUDAException.h>
#include <c10/util/Half.h>

template <class Tensor>
__device__ c10::Half& element(Tensor tensor, int b, int c, int l) {
  return ((c10::Half*)tensor.data())[b * tensor.stride(0) + c * tensor.stride(1) + l * tensor.stride(2)];
}
