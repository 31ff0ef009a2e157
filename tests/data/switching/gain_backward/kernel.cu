#include "../element.h"
#include "op.h"

using Input = kp::Tensor<const scalar_t>;

__global__ void differentiate(Input grad, Input x, const at::Half* weight, kp::Tensor<scalar_t> dx, at::Half* dweight) {
  int c = threadIdx.x;
  float sum = 0;
  for (int b = 0; b < x.size(0); ++b) {
    for (int l = 0; l < x.size(2); ++l) {
      element(dx, b, c, l) = element(grad, b, c, l) * weight[c];
      sum += float(element(grad, b, c, l)) * element(x, b, c, l);
    }
  }
  dweight[c] = sum;
}

void Kernels::gain_backward(Input grad, Input x, Input weight, kp::Tensor<scalar_t> dx, kp::Tensor<scalar_t> dweight,
                            cudaStream_t stream) {
  differentiate<<<1, x.size(1), 0, stream>>>(grad, x, (const at::Half*)weight.data(), dx, (at::Half*)dweight.data());
}
