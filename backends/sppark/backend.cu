// sppark's MSM in G1 and its NTT, unchanged, as a backend of kernels. The host does the MSM in G2.
#include <cstdio>

#include <ff/bls12-381.hpp>

#include <ec/jacobian_t.hpp>
#include <ec/xyzz_t.hpp>

using point_t = jacobian_t<fp_t>;
using bucket_t = xyzz_t<fp_t>;
using affine_t = bucket_t::affine_t;
using scalar_t = fr_t;

#include <msm/pippenger.cuh>
#include <ntt/ntt.cuh>

#include "proofbay.h"

#ifndef __CUDA_ARCH__
static_assert(sizeof(affine_t) == sizeof(proofbay_g1) && sizeof(scalar_t) == sizeof(proofbay_scalar));

namespace {

using Msm = msm_t<bucket_t, point_t, affine_t, scalar_t>;

// A device's handle is sppark's own object for the card.
const gpu_t &select(void *device) { return select_gpu(static_cast<gpu_t *>(device)->id()); }

// Its destructor ends the process if the card is lost. This throws instead, and leaves it behind.
void destroy(const gpu_t &gpu, Msm *msm) {
    gpu.sync();
    delete msm;
}

proofbay_status fail(proofbay_error *error, proofbay_status status, const char *message) {
    snprintf(error->message, sizeof error->message, "%s", message ? message : "sppark failed");
    return status;
}

// sppark returns some errors and throws others. Their codes are CUDA's, negated.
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
    // sppark would take the runtime's last error for that of its next kernel.
    (void)cudaGetLastError();
    const proofbay_status status = fail(error, is_full ? PROOFBAY_OUT_OF_MEMORY : PROOFBAY_DEVICE_LOST, outcome.message);
    free(outcome.message);
    return status;
}

proofbay_status list_devices(proofbay_device *devices, size_t capacity, size_t *count, proofbay_error *error) {
    const proofbay_status status = attempt(error, [&] {
        for (*count = 0; *count < std::min(capacity, ngpus()); ++*count) {
            const cudaDeviceProp &card = gpu_props(*count);
            snprintf(devices[*count].name, sizeof devices->name, "%.127s", card.name);
            devices[*count].memory_bytes = card.totalGlobalMem;
        }
        return RustError{};
    });
    if (status != PROOFBAY_OK || *count > 0) return status;
    return fail(error, PROOFBAY_UNSUPPORTED, "this backend needs the NVIDIA driver and a card, and found none");
}

proofbay_status open_device(const proofbay_settings *settings, void **device, proofbay_error *error) {
    // sppark opens every card when it is first asked for one.
    const proofbay_status status = attempt(error, [&] {
        if (settings->ordinal < ngpus()) *device = const_cast<gpu_t *>(all_gpus()[settings->ordinal]);
        return RustError{};
    });
    if (status != PROOFBAY_OK || settings->ordinal < ngpus()) return status;
    return fail(error, PROOFBAY_BAD_INPUT, "there is no such device");
}

void close_device(void *) {}

proofbay_status msm_g1(void *device, void *kept, const proofbay_g1 *bases, const proofbay_integer *scalars, size_t count,
                       const proofbay_call *, proofbay_g1 *sum, proofbay_error *error) {
    return attempt(error, [&] {
        const gpu_t &gpu = select(device);
        const auto *points = kept ? nullptr : reinterpret_cast<const affine_t *>(bases);
        Msm *msm = kept ? static_cast<Msm *>(kept) : new Msm{nullptr, count, sizeof(affine_t), gpu.id()};
        point_t total;
        const RustError outcome = msm->invoke(total, points, count, reinterpret_cast<const scalar_t *>(scalars), false);
        if (!kept) destroy(gpu, msm);
        *sum = {};
        if (outcome.code == 0 && !total.is_inf()) *reinterpret_cast<affine_t *>(sum) = total.operator affine_t();
        return outcome;
    });
}

// Page-locks a large buffer while it lives, if the driver can. Copies are then several times as fast.
struct Pinned {
    void *const start;
    const bool is_locked;

    Pinned(void *start, size_t bytes)
        : start(start), is_locked(bytes >= 1 << 28 && cudaHostRegister(start, bytes, 0) == cudaSuccess) {
        (void)cudaGetLastError();
    }
    ~Pinned() {
        if (is_locked) cudaHostUnregister(start);
    }
};

proofbay_status ntt(void *device, proofbay_scalar *values, uint32_t log_size, const proofbay_call *, proofbay_error *error) {
    if (log_size > MAX_LG_DOMAIN_SIZE) return fail(error, PROOFBAY_UNSUPPORTED, "the domain is too large for sppark");
    return attempt(error, [&] {
        const gpu_t &gpu = select(device);
        const Pinned pinned(values, sizeof *values << log_size);
        return NTT::Base(gpu, reinterpret_cast<scalar_t *>(values), log_size, NTT::InputOutputOrder::NN,
                         NTT::Direction::forward, NTT::Type::standard);
    });
}

// An NTT's values, or an MSM's digits and points for one batch; and its buckets.
uint64_t workspace_bytes(size_t count) {
    const uint64_t gib = 1 << 30;
    return std::max(count * sizeof(scalar_t), std::min(284 * count, 6 * gib)) + gib / 2;
}

proofbay_status keep_g1(void *device, const proofbay_g1 *bases, size_t count, const proofbay_loading *, void **kept,
                        proofbay_error *error) {
    return attempt(error, [&] {
        const gpu_t &gpu = select(device);
        size_t free_bytes, total_bytes;
        CUDA_OK(cudaMemGetInfo(&free_bytes, &total_bytes));
        if (free_bytes >= count * sizeof(affine_t) + workspace_bytes(count)) {
            *kept = new Msm{reinterpret_cast<const affine_t *>(bases), count, sizeof(affine_t), gpu.id()};
            gpu.sync();
        }
        return RustError{};
    });
}

void drop_g1(void *device, void *kept) {
    proofbay_error ignored;
    attempt(&ignored, [&] {
        destroy(select(device), static_cast<Msm *>(kept));
        return RustError{};
    });
}

proofbay_status footprint(void *, size_t count, proofbay_footprint *footprint, proofbay_error *) {
    *footprint = {0, workspace_bytes(count) + count * sizeof(affine_t), workspace_bytes(count)};
    return PROOFBAY_OK;
}

const proofbay_kernels kernels = {sizeof kernels, msm_g1, nullptr, ntt, keep_g1, drop_g1, footprint};
const proofbay_backend backend = {sizeof backend, PROOFBAY_ABI_MAJOR, "sppark", "0.1.16", list_devices,
                                  open_device,    close_device,       &kernels};

} // namespace

const proofbay_backend *proofbay_c_backend() { return &backend; }
#endif
