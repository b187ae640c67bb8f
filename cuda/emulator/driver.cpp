// A libcuda.so.1 with emulated cards, on which the real backend runs the real kernels, compiled for the host. It tests
// the kernels' logic without a GPU. It says nothing about PTX, races or speed.
//
// Every call is synchronous, and runs in the caller's thread. The environment variable EMULATED_CARDS lists models from
// cards.h, as in "2080ti,3080". EMULATED_DRIVER is the driver's CUDA version, as in 12020.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <sstream>
#include <vector>

#include "cards.h"
#include "threads.h"

namespace {

// Each allocation lies between two guard regions that are checked when it is freed. Fresh memory has the same
// pattern, so that an uninitialised read gives a wrong proof instead of passing as zero.
constexpr size_t MARGIN = 256;
constexpr unsigned char PATTERN = 0xa5;

// The card memory that a context uses.
constexpr size_t CONTEXT_BYTES = size_t(400) << 20;
constexpr int REGISTERS_PER_MULTIPROCESSOR = 1 << 16;

// A set of address ranges, as a map from each range's start to its length.
using Ranges = std::map<uintptr_t, size_t>;

// An emulated card. A CUcontext is a pointer to its Card.
struct Card {
    Model model;
    Ranges allocations;
    size_t used;

    size_t capacity() const { return model.memory_mib << 20; }
};

std::vector<Card> cards = [] {
    const char *listed = std::getenv("EMULATED_CARDS");
    std::istringstream ids(listed ? listed : "tiny");
    std::vector<Card> cards;
    for (std::string id; std::getline(ids, id, ',');)
        for (const Model &model : MODELS)
            if (id == model.id) cards.push_back({model, {}, CONTEXT_BYTES});
    return cards;
}();

std::mutex lock;
Ranges registrations;
thread_local Card *current;

unsigned char *bytes(CUdeviceptr address) { return reinterpret_cast<unsigned char *>(address); }

bool contains(const Ranges &ranges, uintptr_t start, size_t length) {
    std::lock_guard guard(lock);
    auto after = ranges.upper_bound(start);
    return after != ranges.begin() && start + length <= std::prev(after)->first + std::prev(after)->second;
}

bool overlaps(const Ranges &ranges, uintptr_t start, size_t length) {
    std::lock_guard guard(lock);
    auto after = ranges.lower_bound(start + length);
    return after != ranges.begin() && start < std::prev(after)->first + std::prev(after)->second;
}

bool is_allocated(CUdeviceptr address, size_t length) {
    return current && contains(current->allocations, address, length);
}

// Whether a fatbin has machine code that runs on the card, or PTX that the driver could compile for it.
bool has_code_for(const void *image, const Model &model) {
    const auto read = [](const char *field, auto value) { return std::memcpy(&value, field, sizeof value), value; };
    const char *header = static_cast<const char *>(image), *entry = header + read(header + 6, uint16_t());
    for (const char *end = entry + read(header + 8, uint64_t()); entry < end;) {
        const bool is_ptx = read(entry, uint16_t()) == 1;
        const int architecture = read(entry + 28, uint32_t());
        if (architecture <= model.architecture && (is_ptx || architecture / 10 == model.architecture / 10)) return true;
        entry += read(entry + 4, uint32_t()) + read(entry + 8, uint64_t());
    }
    return false;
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
CUresult cuDriverGetVersion(int *version) {
    const char *given = std::getenv("EMULATED_DRIVER");
    return output(version, given ? std::atoi(given) : CUDA_VERSION);
}
CUresult cuGetErrorString(CUresult, const char **text) { return output(text, "the emulated card refuses"); }
CUresult cuDeviceGetCount(int *count) { return output(count, cards.size()); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return output(device, ordinal); }
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) { return output(uuid, CUuuid{{char(device)}}); }
CUresult cuDeviceTotalMem(size_t *total, CUdevice device) { return output(total, cards[device].capacity()); }
CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    return output(&name, std::strncpy(name, cards[device].model.name, length));
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    const Model &model = cards[device].model;
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return output(value, model.multiprocessors);
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return output(value, model.bus_bits);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return output(value, model.architecture / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return output(value, model.architecture % 10);
    default: return CUDA_ERROR_INVALID_VALUE;
    }
}

// Computes the occupancy as if every kernel used 128 registers a thread.
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction, int threads, size_t) {
    NEEDS_CONTEXT;
    const int resident = std::min(current->model.threads_per_multiprocessor, REGISTERS_PER_MULTIPROCESSOR / 128);
    return output(blocks, resident / threads);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return output(context, &cards[device]); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return output(&current, context); }
CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) { return output(least, *greatest = 0); }

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned, int) { return output(stream, current); }
CUresult cuStreamSynchronize(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }

// The kernels are compiled into this library, so the module is the library itself. The fatbin is only checked for code
// that the card could run.
CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned, CUjit_option *, void **) {
    NEEDS_CONTEXT;
    NEEDS(has_code_for(image, current->model), CUDA_ERROR_NO_BINARY_FOR_GPU);
    return output(module, dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
}

CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    NEEDS(dlsym(module, name), CUDA_ERROR_NOT_FOUND);
    return output(function, dlsym(module, name));
}

// Reports the PTX version that the real build has. Hopper and Turing each have their own, and the other cards share
// Ampere's.
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction) {
    NEEDS(attribute == CU_FUNC_ATTRIBUTE_PTX_VERSION, CUDA_ERROR_INVALID_VALUE);
    const int architecture = current->model.architecture;
    return output(value, architecture == 90 ? 90 : std::min(architecture, 80));
}

CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }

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
    return output(free, (*total = current->capacity()) - current->used);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t length) {
    NEEDS_CONTEXT;
    std::lock_guard guard(lock);
    NEEDS(current->used + length <= current->capacity(), CUDA_ERROR_OUT_OF_MEMORY);
    // The real driver aligns each allocation to 256 bytes.
    void *start = std::memset(std::aligned_alloc(256, (length + 2 * MARGIN + 255) / 256 * 256), PATTERN, length + 2 * MARGIN);
    *address = reinterpret_cast<CUdeviceptr>(start) + MARGIN;
    current->allocations[*address] = length;
    current->used += length;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    NEEDS_CONTEXT;
    std::lock_guard guard(lock);
    const size_t length = current->allocations.at(address);
    for (size_t i = 0; i < MARGIN; i++)
        if (bytes(address - MARGIN)[i] != PATTERN || bytes(address + length)[i] != PATTERN) std::abort();
    std::free(bytes(address - MARGIN));
    current->allocations.erase(address);
    current->used -= length;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **start, size_t length, unsigned) { return output(start, std::malloc(length)); }

CUresult cuMemHostRegister(void *start, size_t length, unsigned) {
    NEEDS(!overlaps(registrations, uintptr_t(start), length), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    std::lock_guard guard(lock);
    return output(&registrations[uintptr_t(start)], length);
}

CUresult cuMemHostUnregister(void *start) {
    std::lock_guard guard(lock);
    return registrations.erase(uintptr_t(start)) ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}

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
    const uintptr_t start = uintptr_t(source);
    NEEDS(contains(registrations, start, length) || !overlaps(registrations, start, length), CUDA_ERROR_INVALID_VALUE);
    std::memcpy(bytes(target), source, length);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t length, CUstream) {
    NEEDS(is_allocated(source, length), CUDA_ERROR_INVALID_VALUE);
    std::memcpy(target, bytes(source), length);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void *target, CUdeviceptr source, size_t length) {
    return cuMemcpyDtoHAsync(target, source, length, nullptr);
}
