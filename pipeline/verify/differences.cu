// Whether two large results may differ, decided on the device. It errs towards yes: then the host looks at them.
#include <cuda_runtime.h>
#include <stdint.h>

// baseline.py mirrors this.
struct Format {
  int bytes;
  int mantissa_bits;  // 0 for an integer
  int least_exponent;
};

namespace {

constexpr int threads = 256;
constexpr size_t most_blocks = 4096;
constexpr int bits_per_byte = 8;

__device__ int has_difference;

__device__ uint64_t bits_at(const void* data, size_t index, int bytes) {
  if (bytes == sizeof(uint8_t)) return static_cast<const uint8_t*>(data)[index];
  if (bytes == sizeof(uint16_t)) return static_cast<const uint16_t*>(data)[index];
  if (bytes == sizeof(uint32_t)) return static_cast<const uint32_t*>(data)[index];
  return static_cast<const uint64_t*>(data)[index];
}

// Formats disagree on what the highest exponent means, so that counts as NaN, and is left to the host.
__device__ double value_of(uint64_t bits, Format format) {
  const uint64_t sign = uint64_t(1) << (format.bytes * bits_per_byte - 1);
  const uint64_t leading_one = uint64_t(1) << format.mantissa_bits;
  const int exponent = (bits & ~sign) >> format.mantissa_bits;
  const int highest_exponent = (sign - 1) >> format.mantissa_bits;
  if (exponent == highest_exponent) return nan("");
  const bool is_subnormal = exponent == 0;
  const uint64_t mantissa = bits % leading_one + (is_subnormal ? 0 : leading_one);
  const int power = format.least_exponent + (is_subnormal ? 0 : exponent - 1);
  const double size = ldexp(double(mantissa), power - format.mantissa_bits);
  return bits & sign ? -size : size;
}

__global__ void find_difference(const void* got, const void* want, size_t count, Format format, double rtol,
                                double atol) {
  const size_t step = size_t(gridDim.x) * threads;
  for (size_t index = size_t(blockIdx.x) * threads + threadIdx.x; index < count; index += step) {
    const uint64_t got_bits = bits_at(got, index, format.bytes);
    const uint64_t want_bits = bits_at(want, index, format.bytes);
    if (got_bits == want_bits) continue;
    if (format.mantissa_bits) {
      const double wanted = value_of(want_bits, format);
      if (fabs(value_of(got_bits, format) - wanted) <= atol + rtol * fabs(wanted)) continue;
    }
    has_difference = 1;
    return;
  }
}

}  // namespace

extern "C" cudaError_t kp_may_differ(const void* got, const void* want, size_t count, Format format, double rtol,
                                     double atol, int* found) {
  *found = 0;
  if (count == 0) return cudaSuccess;
  if (cudaError_t error = cudaMemcpyToSymbol(has_difference, found, sizeof *found)) return error;
  const size_t blocks = min((count + threads - 1) / threads, most_blocks);
  find_difference<<<blocks, threads>>>(got, want, count, format, rtol, atol);
  if (cudaError_t error = cudaGetLastError()) return error;
  return cudaMemcpyFromSymbol(found, has_difference, sizeof *found);
}
