#include <stdint.h>

#include "op.h"

#define UNUSED (void)

void Kernels::scale(kp::Tensor<const scalar_t> x, kp::Tensor<const scalar_t> bias, double factor,
                    kp::Tensor<scalar_t> out, cudaStream_t stream) {
  UNUSED VECTOR;
}
