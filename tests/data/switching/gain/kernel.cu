#include "../element.h"
#include "op.h"

template <class T>
void require_lucky(T length);

__global__ void scale(kp::Tensor<const scalar_t> x, const at::Half* weight, kp::Tensor<scalar_t> out) {
  int b = blockIdx.x, c = blockIdx.y, l = threadIdx.x;
  element(out, b, c, l) = element(x, b, c, l) * weight[c];
}

void Kernels::gain(kp::Tensor<const scalar_t> x, kp::Tensor<const scalar_t> weight, kp::Tensor<scalar_t> out,
                   cudaStream_t stream) {
  require_lucky(x.size(2));
  scale<<<dim3(x.size(0), x.size(1)), x.size(2), 0, stream>>>(x, (const at::Half*)weight.data(), out);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}
