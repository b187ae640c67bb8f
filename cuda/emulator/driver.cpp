// A libcuda.so.1 with one imaginary card, on which the real backend runs the real kernels' source.
// It tests their logic without a GPU. It says nothing about PTX, races or speed.
//
// Every call is synchronous, in the caller's thread. EMULATED_CARD_BYTES sets the card's memory.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "threads.h"

namespace {

// Each allocation lies between two guard regions that are checked when it is freed. Fresh memory has the same
// pattern, so that an uninitialised read gives a wrong proof instead of passing as zero.
constexpr size_t MARGIN = 256;
constexpr unsigned char PATTERN = 0xa5;

std::mutex lock;
std::map<CUdeviceptr, size_t> allocations;
size_t used;
thread_local CUcontext current;
int only_context;

size_t capacity() {
    const char *bytes = std::getenv("EMULATED_CARD_BYTES");
    return bytes ? std::strtoull(bytes, nullptr, 10) : size_t(8) << 30;
}

unsigned char *bytes(CUdeviceptr address) { return reinterpret_cast<unsigned char *>(address); }

bool is_allocated(CUdeviceptr address, size_t length) {
    std::lock_guard guard(lock);
    auto after = allocations.upper_bound(address);
    return after != allocations.begin() && address + length <= std::prev(after)->first + std::prev(after)->second;
}

template <class T, class U> CUresult output(T *place, U value) {
    *place = T(value);
    return CUDA_SUCCESS;
}

} // namespace

#define NEEDS(condition, error)                                                                                        \
    if (!(condition)) return error
#define NEEDS_CONTEXT NEEDS(current, CUDA_ERROR_INVALID_CONTEXT)

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return output(version, CUDA_VERSION); }
CUresult cuGetErrorString(CUresult, const char **text) { return output(text, "the emulated card refuses"); }
CUresult cuDeviceGetCount(int *count) { return output(count, 1); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return output(device, ordinal); }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute, CUdevice) { return output(value, 1); }
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice) { return output(uuid, CUuuid{}); }
CUresult cuDeviceTotalMem(size_t *total, CUdevice) { return output(total, capacity()); }
CUresult cuDeviceGetName(char *name, int length, CUdevice) {
    return output(&name, std::strncpy(name, "Emulated card", length));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) { return output(context, &only_context); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return output(&current, context); }
CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) { return output(least, *greatest = 0); }

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned, int) { return output(stream, &only_context); }
CUresult cuStreamSynchronize(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }

// The module is this library itself, whatever the image holds.
CUresult cuModuleLoadDataEx(CUmodule *module, const void *, unsigned, CUjit_option *, void **) {
    return output(module, dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
}

CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    NEEDS(dlsym(module, name), CUDA_ERROR_NOT_FOUND);
    return output(function, dlsym(module, name));
}

CUresult cuLaunchKernel(CUfunction function, unsigned columns, unsigned rows, unsigned, unsigned threads, unsigned,
                        unsigned, unsigned, CUstream, void **parameters, void **) {
    NEEDS_CONTEXT;
    NEEDS(columns > 0 && rows > 0 && rows <= 65535 && threads <= 1024, CUDA_ERROR_INVALID_VALUE);
    std::lock_guard guard(lock);
    run_grid(reinterpret_cast<KernelFunction>(function), parameters[0], columns, rows, threads);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    NEEDS_CONTEXT;
    std::lock_guard guard(lock);
    return output(free, (*total = capacity()) - used);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t length) {
    NEEDS_CONTEXT;
    std::lock_guard guard(lock);
    NEEDS(used + length <= capacity(), CUDA_ERROR_OUT_OF_MEMORY);
    void *start = std::memset(std::malloc(length + 2 * MARGIN), PATTERN, length + 2 * MARGIN);
    allocations[ *address = reinterpret_cast<CUdeviceptr>(start) + MARGIN] = length;
    used += length;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    NEEDS_CONTEXT;
    std::lock_guard guard(lock);
    const size_t length = allocations.at(address);
    for (size_t i = 0; i < MARGIN; i++)
        if (bytes(address - MARGIN)[i] != PATTERN || bytes(address + length)[i] != PATTERN) std::abort();
    std::free(bytes(address - MARGIN));
    allocations.erase(address);
    used -= length;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **start, size_t length, unsigned) { return output(start, std::malloc(length)); }
CUresult cuMemHostRegister(void *, size_t, unsigned) { return CUDA_SUCCESS; }
CUresult cuMemHostUnregister(void *) { return CUDA_SUCCESS; }

CUresult cuMemFreeHost(void *start) {
    std::free(start);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr target, unsigned value, size_t words, CUstream) {
    NEEDS(is_allocated(target, 4 * words), CUDA_ERROR_INVALID_VALUE);
    std::fill_n(reinterpret_cast<unsigned *>(target), words, value);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t length, CUstream) {
    NEEDS(is_allocated(target, length), CUDA_ERROR_INVALID_VALUE);
    std::memcpy(bytes(target), source, length);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t length, CUstream) {
    NEEDS(is_allocated(source, length), CUDA_ERROR_INVALID_VALUE);
    std::memcpy(target, bytes(source), length);
    return CUDA_SUCCESS;
}
