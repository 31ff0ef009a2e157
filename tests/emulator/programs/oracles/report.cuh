// What every program here has in common. Each case prints one line, which tests/support/oracles.py reads.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

constexpr int warp_size = 32;

// `mistake` is empty if all `count` values were right.
inline void report(const char* name, int count, const char* mistake) {
  if (*mistake) {
    printf("case %s: %s\n", name, mistake);
  } else {
    printf("case %s: %d right\n", name, count);
  }
  fflush(stdout);  // a later case may abort
}

// The same numbers in every run.
inline uint64_t random_bits() {
  constexpr int word_bits = 32;
  uint64_t upper = uint32_t(mrand48());
  return upper << word_bits | uint32_t(mrand48());
}

inline int random_below(int limit) { return random_bits() % limit; }

// Zeros that both the host and the device can reach.
template <class T>
class Managed {
 public:
  explicit Managed(size_t count) {
    cudaMallocManaged(&data_, count * sizeof(T));
    memset(static_cast<void*>(data_), 0, count * sizeof(T));  // cudaMemset might still run when the host writes
  }
  Managed(const Managed&) = delete;
  ~Managed() { cudaFree(data_); }
  operator T*() const { return data_; }

 private:
  T* data_;
};

inline void finish_kernels() {
  cudaError_t error = cudaGetLastError();
  if (error == cudaSuccess) error = cudaDeviceSynchronize();
  if (error == cudaSuccess) return;
  printf("%s\n", cudaGetErrorString(error));
  exit(EXIT_FAILURE);
}
