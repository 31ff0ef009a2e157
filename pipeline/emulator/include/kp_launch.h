// The runtime's functions that take a kernel, which the toolkit's headers define for nvcc only.
#pragma once

template <class... A>
cudaError_t cudaFuncSetAttribute(void (*kernel)(A...), cudaFuncAttribute attribute, int value) {
  return cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), attribute, value);
}

template <class... A>
cudaError_t cudaFuncSetCacheConfig(void (*)(A...), cudaFuncCache) {
  return cudaSuccess;
}

template <class... A>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void (*)(A...), int threads, size_t) {
  return *blocks = threads > 512 ? 1 : 2, cudaSuccess;
}

template <class... A>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* grid, int* block, void (*)(A...), size_t = 0, int limit = 0) {
  return *grid = 8, *block = limit ? limit : 256, cudaSuccess;
}
