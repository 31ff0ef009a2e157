#include "../element.h"
#include "op.h"

__global__ void flip(kp::Tensor<const scalar_t> x, kp::Tensor<scalar_t> out) {
  element(out, blockIdx.x, blockIdx.y, threadIdx.x) = -element(x, blockIdx.x, blockIdx.y, threadIdx.x);
}

void Kernels::negate(kp::Tensor<const scalar_t> x, kp::Tensor<scalar_t> out, cudaStream_t stream) {
  flip<<<dim3(x.size(0), x.size(1)), x.size(2), 0, stream>>>(x, out);
}
