// Allocating, copying and filling memory.
#include <string.h>

#include "../machine/regions.h"
#include "errors.h"
#include "registry.h"

using namespace kp::emulator;

namespace {

enum class Visibility { device_only, host_too };

cudaError_t allocate_for(void** address, size_t bytes, const char* name, Visibility visibility) {
  DeviceLock lock = lock_device();
  Region* region = allocate(bytes, name);
  if (!region && options.is_smoke_run) return raise({Error::unsupported, "so large an allocation"});
  if (!region) return refuse(cudaErrorMemoryAllocation, "out of memory");
  if (visibility == Visibility::host_too) region->mark_written(0, bytes);  // we don't see what host code writes
  if (visibility == Visibility::device_only && options.tuning) keep_host_out(*region);
  *address = reinterpret_cast<void*>(region->start);
  return cudaSuccess;
}

// Memory outside every region is the host's.
Span span_of(const void* address, size_t bytes, const char* what) {
  Region* region = find_region(uint64_t(address), bytes);
  if (!region) return {nullptr, static_cast<char*>(const_cast<void*>(address)), bytes};
  if (!region->holds(uint64_t(address), bytes)) {
    fault(Error::illegal_address, "out of bounds: %s of %zu bytes leaves its allocation, %s", what, bytes,
          region->name.c_str());
  }
  return {region, region->data + (uint64_t(address) - region->start), bytes};
}

char* overwritten(void* address, size_t bytes, const char* what) {
  Span span = span_of(address, bytes, what);
  if (span.region) span.region->mark_written(span.offset(), bytes);
  return span.data;
}

// A smoke run's huge tensors must stay untouched pages.
bool is_worth_writing(size_t bytes) {
  constexpr size_t most_bytes_of_smoke_run = 64 << 20;
  return !options.is_smoke_run || bytes <= most_bytes_of_smoke_run;
}

template <class Work>
cudaError_t on_device(Work work) try {
  DeviceLock lock = lock_device();
  work();
  return cudaSuccess;
} catch (const Fault& fault) {
  return raise(fault);
}

void copy(void* to, const void* from, size_t bytes) {
  if (!bytes) return;
  Span source = span_of(from, bytes, "a copy");
  if (source.region && source.region->unwritten_bytes) {
    static const char any_copy = 0;
    auto describe = [](Span span, const void*) {
      return format("a copy reads %zu bytes of %s", span.bytes, span.region->name.c_str());
    };
    fill_unwritten(source, &any_copy, describe, nullptr);
  }
  char* target = overwritten(to, bytes, "a copy");
  if (is_worth_writing(bytes)) memmove(target, source.data, bytes);
}

template <class Work>
cudaError_t with_symbol(const void* symbol, Work work) {
  Region* region = nullptr;
  if (cudaError_t error = on_device([&] { region = find_symbol(symbol); })) return error;
  if (!region) {
    return refuse(cudaErrorInvalidSymbol, "what is given as a symbol is no __device__ or __constant__ variable");
  }
  return on_device([&] { work(*region); });
}

}  // namespace

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return allocate_for(address, bytes, "scratch memory", Visibility::device_only);
}
cudaError_t cudaMallocAsync(void** address, size_t bytes, cudaStream_t) { return cudaMalloc(address, bytes); }
cudaError_t cudaMallocManaged(void** address, size_t bytes, unsigned) {
  return allocate_for(address, bytes, "managed memory", Visibility::host_too);
}
cudaError_t cudaMallocHost(void** address, size_t bytes) {
  return allocate_for(address, bytes, "pinned memory", Visibility::host_too);
}
cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned) { return cudaMallocHost(address, bytes); }

cudaError_t cudaMallocPitch(void** address, size_t* pitch, size_t width, size_t height) {
  constexpr size_t row_alignment = 512;
  *pitch = round_up(width, row_alignment);
  return cudaMalloc(address, *pitch * height);
}

// This one is often called in a destructor, so it doesn't throw.
cudaError_t cudaFree(void* address) {
  if (!address) return cudaSuccess;
  DeviceLock lock = lock_device();
  Region* region = find_region(uint64_t(address), 0);
  if (!region || region->start != uint64_t(address) || region->is_variable || region->is_borrowed) {
    return record({Error::illegal_address, "freeing what is not an allocation"});
  }
  release(region);
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t) { return cudaFree(address); }
cudaError_t cudaFreeHost(void* address) { return cudaFree(address); }

// Nothing is pooled, so there is nothing to be set.
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int) {
  static char only_pool;
  *pool = reinterpret_cast<cudaMemPool_t>(&only_pool);
  return cudaSuccess;
}
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }

cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned) {
  borrow(address, bytes, "registered host memory");
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* address) {
  give_back(address);
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned) {
  *on_device = on_host;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  DeviceLock lock = lock_device();
  bool is_known = find_region(uint64_t(address), 0);
  *attributes = {};
  attributes->type = is_known ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
  void*& pointer = is_known ? attributes->devicePointer : attributes->hostPointer;
  pointer = const_cast<void*>(address);
  return cudaSuccess;
}

cudaError_t cudaMemset2D(void* address, size_t pitch, int value, size_t width, size_t height) {
  return on_device([&] {
    for (size_t row = 0; width && row < height; ++row) {
      char* target = overwritten(static_cast<char*>(address) + row * pitch, width, "a memset");
      if (is_worth_writing(width * height)) memset(target, value, width);
    }
  });
}

cudaError_t cudaMemset2DAsync(void* address, size_t pitch, int value, size_t width, size_t height, cudaStream_t) {
  return cudaMemset2D(address, pitch, value, width, height);
}

cudaError_t cudaMemset(void* address, int value, size_t bytes) { return cudaMemset2D(address, 0, value, bytes, 1); }
cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t) {
  return cudaMemset(address, value, bytes);
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                         cudaMemcpyKind) {
  return on_device([&] {
    for (size_t row = 0; row < height; ++row) {
      copy(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch, width);
    }
  });
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpy2D(to, to_pitch, from, from_pitch, width, height, kind);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpy2D(to, 0, from, 0, bytes, 1, kind);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpy(to, from, bytes, kind);
}

cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  return with_symbol(symbol, [&](Region& variable) { *address = variable.data; });
}

cudaError_t cudaGetSymbolSize(size_t* bytes, const void* symbol) {
  return with_symbol(symbol, [&](Region& variable) { *bytes = variable.size; });
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind) {
  return with_symbol(symbol, [&](Region& variable) { copy(variable.data + offset, from, bytes); });
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind) {
  return with_symbol(symbol, [&](Region& variable) { copy(to, variable.data + offset, bytes); });
}

cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes, size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpyToSymbol(symbol, from, bytes, offset, kind);
}

cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind kind,
                                      cudaStream_t) {
  return cudaMemcpyFromSymbol(to, symbol, bytes, offset, kind);
}

KP_PER_THREAD_NAME(cudaMallocAsync, ptsz);
KP_PER_THREAD_NAME(cudaFreeAsync, ptsz);
KP_PER_THREAD_NAME(cudaMemset, ptds);
KP_PER_THREAD_NAME(cudaMemset2D, ptds);
KP_PER_THREAD_NAME(cudaMemsetAsync, ptsz);
KP_PER_THREAD_NAME(cudaMemset2DAsync, ptsz);
KP_PER_THREAD_NAME(cudaMemcpy, ptds);
KP_PER_THREAD_NAME(cudaMemcpy2D, ptds);
KP_PER_THREAD_NAME(cudaMemcpyAsync, ptsz);
KP_PER_THREAD_NAME(cudaMemcpy2DAsync, ptsz);
KP_PER_THREAD_NAME(cudaMemcpyToSymbol, ptds);
KP_PER_THREAD_NAME(cudaMemcpyFromSymbol, ptds);
KP_PER_THREAD_NAME(cudaMemcpyToSymbolAsync, ptsz);
KP_PER_THREAD_NAME(cudaMemcpyFromSymbolAsync, ptsz);
