// sppark's MSM in G1, unchanged, as a replacement for the cuda backend's MSM. It shows how to wrap an existing kernel
// that was not written for proofbay's ABI.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

#include <cuda_runtime.h>

#include "proofbay.h"

// sppark allocates its own scratch memory, but the base may have filled the card. So the macros below redirect sppark's
// allocations to the slab's workspace. These two addresses bound the part of the workspace that is still free.
static thread_local uint64_t workspace_start, workspace_end;

template <class T> static cudaError_t take_workspace(T **address, size_t bytes, cudaStream_t) {
    *address = reinterpret_cast<T *>(workspace_start);
    workspace_start += (bytes + 255) / 256 * 256;
    return workspace_start <= workspace_end ? cudaSuccess : cudaErrorMemoryAllocation;
}
static cudaError_t leave_workspace(void *, cudaStream_t) { return cudaSuccess; }
#define cudaMallocAsync take_workspace
#define cudaFreeAsync leave_workspace

#include <ff/bls12-381.hpp>

#include <ec/jacobian_t.hpp>
#include <ec/xyzz_t.hpp>

using point_t = jacobian_t<fp_t>;
using bucket_t = xyzz_t<fp_t>;
using affine_t = bucket_t::affine_t;
using scalar_t = fr_t;

#include <msm/pippenger.cuh>

#ifndef __CUDA_ARCH__
static_assert(sizeof(affine_t) == sizeof(proofbay_g1) && sizeof(scalar_t) == sizeof(proofbay_integer));

const char proofbay_base[] = "cuda";

namespace {

// A card that this library has opened. All handles of a card share sppark's streams and its kernels' counters, so
// they take turns.
struct Card {
    gpu_t gpu;
    std::mutex turn;
};

// The card with this CUDA ordinal. The first call opens it, and the card then stays open.
Card &card(int ordinal) {
    static std::mutex lock;
    static std::map<int, Card *> cards;
    const std::lock_guard guard(lock);
    Card *&card = cards[ordinal];
    if (!card) {
        cudaDeviceProp properties;
        CUDA_OK(cudaSetDevice(ordinal));
        CUDA_OK(cudaGetDeviceProperties(&properties, ordinal));
        card = new Card{{ordinal, ordinal, properties}};
    }
    return *card;
}

struct Handle {
    Card &card;
    // The most terms in one call to sppark. The MSM yields between two calls.
    size_t part;
};

proofbay_status fail(proofbay_error *error, proofbay_status status, const char *message) {
    snprintf(error->message, sizeof error->message, "%s", message ? message : "sppark failed");
    return status;
}

// Runs `work`, and converts its outcome to a status. sppark returns some errors and throws others. In both cases the
// code is CUDA's, negated.
template <class Work> proofbay_status attempt(proofbay_error *error, Work work) {
    RustError outcome;
    try {
        outcome = work();
    } catch (const cuda_error &thrown) {
        outcome = RustError{thrown.code(), thrown.what()};
    } catch (const std::exception &thrown) {
        return fail(error, PROOFBAY_INTERNAL, thrown.what());
    }
    if (outcome.code == 0) return PROOFBAY_OK;
    const bool is_full = abs(outcome.code) == cudaErrorMemoryAllocation;
    // Clear the runtime's last error, or sppark would blame it on its next kernel launch.
    (void)cudaGetLastError();
    const proofbay_status status = fail(error, is_full ? PROOFBAY_OUT_OF_MEMORY : PROOFBAY_DEVICE_LOST, outcome.message);
    free(outcome.message);
    return status;
}

proofbay_status open_device(const proofbay_settings *settings, void **device, proofbay_error *error) {
    char *end;
    const long part_bits = strtol(settings->values[0], &end, 10);
    if (*end || part_bits < 10 || part_bits > 26)
        return fail(error, PROOFBAY_BAD_INPUT, "option part takes a number from 10 to 26");
    cudaFuncAttributes attributes;
    if (const cudaError_t code = cudaFuncGetAttributes(&attributes, sort)) {
        (void)cudaGetLastError();
        if (code == cudaErrorMemoryAllocation) return fail(error, PROOFBAY_OUT_OF_MEMORY, "the card has no room for sppark's kernels");
        return fail(error, PROOFBAY_UNSUPPORTED, "this library has no code for the card; add it to PROOFBAY_SPPARK_ARCHS, and build again");
    }
    return attempt(error, [&] {
        *device = new Handle{card(settings->ordinal), size_t(1) << part_bits};
        return RustError{};
    });
}

void close_device(void *device) { delete static_cast<Handle *>(device); }

// An upper bound on what sppark allocates for one part: its buckets, and each term's digits and sorting space.
size_t workspace_bytes(void *device, size_t count) {
    const Handle &handle = *static_cast<Handle *>(device);
    const size_t terms = std::min(count, handle.part) + 2 * WARP_SZ;
    const int window_bits = std::clamp(63 - __builtin_clzll(terms + terms / 2) - 8, 10, 18);
    const size_t most_windows = 26;
    const size_t buckets = (size_t(254 / window_bits + 1) << (window_bits - 1)) +
                           handle.card.gpu.sm_count() * BATCH_ADD_BLOCK_SIZE / WARP_SZ;
    return buckets * (sizeof(bucket_t) + sizeof(uint32_t)) + terms * (most_windows * sizeof(uint32_t) + 2 * sizeof(uint2)) + 1024;
}

// Computes the MSM of `count` terms from index `first` on, and adds it to `total`. sppark uses its own streams, and
// waits for them.
RustError add_part(Card &card, const proofbay_slab &slab, size_t first, size_t count, point_t &total) {
    const std::lock_guard guard(card.turn);
    workspace_start = slab.workspace;
    workspace_end = slab.workspace + slab.workspace_bytes;
    const dev_ptr_t<affine_t> bases{reinterpret_cast<affine_t *>(slab.bases) + first, count};
    const dev_ptr_t<scalar_t> scalars{reinterpret_cast<scalar_t *>(slab.scalars) + first, count};
    auto *msm = new msm_t<bucket_t, point_t, affine_t, scalar_t>{nullptr, count, sizeof(affine_t), card.gpu.id()};
    point_t part;
    const RustError outcome = msm->invoke(part, bases, count, scalars, /* in Montgomery form */ false);
    // If the card were lost, the destructor's own wait would throw and so end the process. Waiting here first throws to
    // `attempt` instead, and leaks the object.
    card.gpu.sync();
    delete msm;
    total.add(part);
    return outcome;
}

proofbay_status msm_g1(void *device, const proofbay_slab *slab, proofbay_g1 *sum, proofbay_error *error) {
    // sppark's streams have no priority, so decline a WinningPoSt and leave it to the base.
    if (slab->priority >= PROOFBAY_CRITICAL) return PROOFBAY_UNSUPPORTED;
    const Handle &handle = *static_cast<Handle *>(device);
    point_t total;
    total.inf();
    for (size_t first = 0; first < slab->count; first += handle.part) {
        const size_t count = std::min(handle.part, slab->count - first);
        if (const auto status = attempt(error, [&] { return add_part(handle.card, *slab, first, count, total); })) return status;
        if (const auto status = slab->yield(slab->host)) return fail(error, status, "the base has ended the MSM");
    }
    *sum = {};
    if (!total.is_inf()) *reinterpret_cast<affine_t *>(sum) = total.operator affine_t();
    return PROOFBAY_OK;
}

const void *find_extension(const char *name) {
    static const proofbay_device_msm_extension table = {sizeof table, workspace_bytes, msm_g1};
    return strcmp(name, PROOFBAY_DEVICE_MSM) == 0 ? &table : nullptr;
}

const char *const part_choices[] = {"23", "24", "22", nullptr};
const proofbay_option part = {"part", "23", part_choices,
                              "The base-2 logarithm of the most terms in one call to sppark, from 10 to 26. "
                              "A WinningPoSt can wait for as long as one call takes."};

} // namespace

// sppark's own versions of these two functions would create a context on every card of the machine.
const gpu_t &select_gpu(int ordinal) {
    const gpu_t &gpu = card(ordinal).gpu;
    gpu.select();
    return gpu;
}

const cudaDeviceProp &gpu_props(int ordinal) { return card(ordinal).gpu.props(); }

const proofbay_backend *proofbay_c_backend() {
    static const proofbay_backend backend = [] {
        proofbay_backend table = {sizeof table, PROOFBAY_ABI_MAJOR, "sppark", "0.1.16"};
        table.open = open_device;
        table.close = close_device;
        table.options = &part;
        table.option_count = 1;
        table.extension = find_extension;
        return table;
    }();
    return &backend;
}
#endif
