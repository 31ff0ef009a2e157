// Allocating, copying and filling memory.
#include <dlfcn.h>
#include <string.h>

#include "registry.h"
#include "streams.h"

using namespace kp::emulator;

namespace {

constexpr size_t host_bytes_per_step = 128;

enum class Visibility { device_only, host_too };

cudaError_t allocate_for(void** address, size_t bytes, const char* name, Visibility visibility,
                         const cudaStream_t* stream = nullptr) {
  return on_device([&] {
    if (!stream) break_capture(format("it allocates %s other than by cudaMallocAsync", name));
    Region* region = allocate(bytes, name);
    if (!region && options.is_smoke_run && is_in_call()) fault(Error::unsupported, "so large an allocation");
    if (!region) return refuse(cudaErrorMemoryAllocation, "out of memory");
    if (visibility == Visibility::host_too) region->mark_written(0, bytes);  // we don't see what host code writes
    if (visibility == Visibility::device_only && options.tuning) keep_host_out(*region);
    if (visibility == Visibility::device_only) own(region, stream);
    *address = reinterpret_cast<void*>(region->start);
    return cudaSuccess;
  });
}

// This is often called in a destructor, so it doesn't throw.
template <class Body>
cudaError_t freeing(void* address, Body body) try {
  if (!address) return cudaSuccess;
  DeviceLock lock = lock_device();
  Region* region = find_region(uint64_t(address), 0);
  if (!region || region->start != uint64_t(address) || region->is_variable || region->is_borrowed) {
    fault(Error::illegal_address, "freeing what is not an allocation");
  }
  body(region);
  return cudaSuccess;
} catch (const Fault& fault) {
  return record(fault);
}

// Rows of bytes, as the runtime's 2D functions take them.
struct Rows {
  const void* first;
  size_t pitch;
  size_t width;
  size_t height;

  // Memory outside every region is the host's.
  Span at(size_t row, const char* what) const {
    uint64_t address = uint64_t(first) + row * pitch;
    Region* region = find_region(address, width);
    if (!region) return {nullptr, reinterpret_cast<char*>(address), width};
    if (!region->holds(address, width)) {
      fault(Error::illegal_address, "out of bounds: %s of %zu bytes leaves its allocation, %s", what, width,
            region->name.c_str());
    }
    return {region, region->data + (address - region->start), width};
  }

  bool is_pageable() const { return !find_region(uint64_t(first), 0); }

  bool is_on_host() const {
    Region* region = find_region(uint64_t(first), 0);
    return !region || !(region->is_variable || uint64_t(region->data) != region->start);
  }

  // A smoke run's huge tensors must stay untouched pages. There the last row stands for all.
  bool is_skipped(const char* what) const {
    constexpr size_t most_bytes_of_smoke_run = 1 << 20;
    if (!width || !height) return true;
    at(height - 1, what);
    return options.is_smoke_run && is_in_call() &&
           (!options.steps_of_smoke_run || width * height > most_bytes_of_smoke_run);
  }
};

Rows row(const void* address, size_t bytes) { return {address, bytes, bytes, 1}; }

char* touch(Span span, bool writes, const char* what, const Concurrent& concurrent) {
  if (!span.region) return span.data;
  span.region->touched_at = now;
  // The harness waits for its own, so they need leave no epochs, which take far more memory than their bytes.
  if (options.check_races && is_in_call()) record_transfer(span, writes, what, concurrent.on_other_streams);
  if (writes) span.region->mark_written(span.offset(), span.bytes);
  if (!writes && span.region->unwritten_bytes) {
    static const char any_copy = 0;
    auto describe = [](Span span, const void*) {
      return format("a copy reads %zu bytes of %s", span.bytes, span.region->name.c_str());
    };
    fill_unwritten(span, &any_copy, describe, nullptr);
  }
  return span.data;
}

cudaError_t check_pitch(const Rows& rows) {
  if (rows.pitch >= rows.width) return cudaSuccess;
  return refuse(cudaErrorInvalidPitchValue, "rows of %zu bytes have a pitch of %zu", rows.width, rows.pitch);
}

// Memory that the device can't reach must not be given as the device's.
cudaError_t check_kind(const Rows& to, const Rows& from, cudaMemcpyKind kind) {
  if (unsigned(kind) > cudaMemcpyDefault) return refuse(cudaErrorInvalidMemcpyDirection, "a copy has no valid kind");
  bool is_between_devices = kind == cudaMemcpyDeviceToDevice;
  bool is_wrong = ((is_between_devices || kind == cudaMemcpyHostToDevice) && to.is_pageable()) ||
                  ((is_between_devices || kind == cudaMemcpyDeviceToHost) && from.is_pageable());
  if (!is_wrong || !to.width || !to.height) return cudaSuccess;
  return refuse(cudaErrorInvalidValue, "a copy's cudaMemcpyKind takes a host pointer for device memory");
}

cudaError_t fill(Rows to, int value, cudaStream_t stream) {
  if (cudaError_t error = check_pitch(to)) return error;
  constexpr const char* what = "a memset";
  auto run = [=](const Concurrent& concurrent) {
    if (to.is_skipped(what)) return;
    for (size_t row = 0; row < to.height; ++row)
      memset(touch(to.at(row, what), true, what, concurrent), value, to.width);
  };
  return on_device([&] { return enqueue(stream, {what, run}); });
}

// With no `stream` it waits as cudaMemcpy does.
cudaError_t copy(Rows to, Rows from, cudaMemcpyKind kind, const cudaStream_t* stream) {
  constexpr const char* what = "a copy";
  auto run = [=](const Concurrent& concurrent) {
    if (from.is_skipped(what) | to.is_skipped(what)) return;
    for (size_t row = 0; row < to.height; ++row) {
      const char* source = touch(from.at(row, what), false, what, concurrent);
      memmove(touch(to.at(row, what), true, what, concurrent), source, to.width);
    }
  };
  return on_device([&] {
    for (cudaError_t error : {check_pitch(to), check_pitch(from), check_kind(to, from, kind)}) {
      if (error) return error;
    }
    bool involves_host = to.is_on_host() || from.is_on_host();
    if (is_in_call() && involves_host) findings.steps += from.width * from.height / host_bytes_per_step;
    if (is_in_call() && to.is_on_host() && options.is_smoke_run) {
      fault(Error::unsupported, "host code that reads results which were never computed");
    }
    Dl_info library;  // its own data stays where it is
    if (from.is_pageable() && !dladdr(from.first, &library)) {
      break_capture("it copies from the host's stack or heap, which a graph would read again later");
    }
    if (cudaError_t error = enqueue(stream ? *stream : nullptr, {what, run})) return error;
    // Only a copy that the host has a part in makes it wait.
    bool waits = stream ? to.is_pageable() : involves_host;
    if (waits) wait_for(stream ? *stream : nullptr, "a copy to the host");
    return cudaSuccess;
  });
}

template <class Work>
cudaError_t with_symbol(const void* symbol, Work work) {
  Region* region = nullptr;
  if (cudaError_t error = on_device([&] { return region = find_symbol(symbol), cudaSuccess; })) return error;
  if (!region) {
    return refuse(cudaErrorInvalidSymbol, "what is given as a symbol is no __device__ or __constant__ variable");
  }
  return work(*region);
}

}  // namespace

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return allocate_for(address, bytes, "scratch memory", Visibility::device_only);
}
cudaError_t cudaMallocAsync(void** address, size_t bytes, cudaStream_t stream) {
  return allocate_for(address, bytes, "scratch memory", Visibility::device_only, &stream);
}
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

cudaError_t cudaFree(void* address) {
  return freeing(address, [](Region* region) {
    wait_for_device("cudaFree");
    disown(region);
  });
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  return freeing(address, [&](Region* region) { free_in_order(stream, region); });
}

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

cudaError_t cudaMemset2DAsync(void* address, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream) {
  return fill({address, pitch, width, height}, value, stream);
}

cudaError_t cudaMemset2D(void* address, size_t pitch, int value, size_t width, size_t height) {
  return fill({address, pitch, width, height}, value, nullptr);
}

cudaError_t cudaMemset(void* address, int value, size_t bytes) { return fill(row(address, bytes), value, nullptr); }
cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t stream) {
  return fill(row(address, bytes), value, stream);
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                         cudaMemcpyKind kind) {
  return copy({to, to_pitch, width, height}, {from, from_pitch, width, height}, kind, nullptr);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  return copy({to, to_pitch, width, height}, {from, from_pitch, width, height}, kind, &stream);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return copy(row(to, bytes), row(from, bytes), kind, nullptr);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return copy(row(to, bytes), row(from, bytes), kind, &stream);
}

cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  return with_symbol(symbol, [&](Region& variable) { return *address = variable.data, cudaSuccess; });
}

cudaError_t cudaGetSymbolSize(size_t* bytes, const void* symbol) {
  return with_symbol(symbol, [&](Region& variable) { return *bytes = variable.size, cudaSuccess; });
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind) {
  return with_symbol(symbol,
                     [&](Region& to) { return copy(row(to.data + offset, bytes), row(from, bytes), kind, nullptr); });
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind kind) {
  return with_symbol(symbol,
                     [&](Region& from) { return copy(row(to, bytes), row(from.data + offset, bytes), kind, nullptr); });
}

cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes, size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t stream) {
  return with_symbol(symbol,
                     [&](Region& to) { return copy(row(to.data + offset, bytes), row(from, bytes), kind, &stream); });
}

cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind kind,
                                      cudaStream_t stream) {
  return with_symbol(symbol,
                     [&](Region& from) { return copy(row(to, bytes), row(from.data + offset, bytes), kind, &stream); });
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
