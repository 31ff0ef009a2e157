#include "device.h"

#include <cuda_runtime_api.h>

int multiprocessor_count() {
  int device = 0, count = 0;
  if (cudaGetDevice(&device) == cudaSuccess) cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device);
  return count;
}
