/* A test library that replaces a base backend's MSM. It copies each slab to the host, and computes the sum there with
 * the C example's kernel. It returns an error for a slab that breaks one of the promises in proofbay.h. The option
 * `msm_fault` plants a bug, or makes the library decline slabs.
 *
 * When the base is the tests' faulty backend, a slab has no stream and its addresses point to host memory. */
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>

#include "proofbay.h"
#define proofbay_c_backend example_backend
#include "../../../backends/minimal-c/backend.c"
#undef proofbay_c_backend
#include "variant.h"

const char proofbay_base[] = "cuda";

typedef struct {
    char fault[32];
    int (*download)(void *target, uint64_t source, size_t bytes, void *stream);
    int (*fill)(uint64_t target, unsigned word, size_t words, void *stream);
    size_t calls;
    int running;
    bool was_cancelled;
} handle;

static bool has(const handle *own, const char *fault) { return is(fault) || strcmp(own->fault, fault) == 0; }

static proofbay_status open_on_base(const proofbay_settings *settings, void **device, proofbay_error *error) {
    handle *own = *device = calloc(1, sizeof *own);
    snprintf(own->fault, sizeof own->fault, "%s", settings->values[0]);
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (driver) {
        *(void **)&own->download = dlsym(driver, "cuMemcpyDtoHAsync_v2");
        *(void **)&own->fill = dlsym(driver, "cuMemsetD32Async");
    }
    return PROOFBAY_OK;
}

static size_t workspace_bytes(void *device, size_t count) {
    if (has(device, "no_sizes")) return SIZE_MAX;
    /* A workspace this large never fits, so the base must halve its slabs until they are small enough. */
    if ((has(device, "greedy") || has(device, "greedy_and_wrong")) && count > 300) return (size_t)1 << 40;
    return 4 * count;
}

static bool is_never_cancelled(const void *host) { return false; }

static proofbay_status sum_on_host(handle *own, const proofbay_slab *slab, proofbay_g1 *bases, proofbay_integer *scalars,
                                   proofbay_g1 *sum, proofbay_error *error) {
    if (slab->stream) {
        const bool is_aligned = slab->bases % 32 == 0 && slab->scalars % 256 == 0 && slab->workspace % 256 == 0;
        if (!is_aligned || slab->workspace_bytes != workspace_bytes(own, slab->count))
            return fail(error, PROOFBAY_INTERNAL, "the slab is misaligned, or has another workspace");
        if (own->download(bases, slab->bases, slab->count * sizeof *bases, slab->stream) ||
            own->download(scalars, slab->scalars, slab->count * sizeof *scalars, slab->stream) ||
            own->fill(slab->workspace, 0, slab->count + has(own, "overrun"), slab->stream))
            return fail(error, PROOFBAY_INTERNAL, "the slab's buffers are not the card's");
        if (has(own, "underrun")) own->fill(slab->scalars - 4, 0, 1, slab->stream);
        if (has(own, "scribble")) own->fill(slab->bases + 8, 0, 1, slab->stream);
    } else {
        memcpy(bases, (const void *)(uintptr_t)slab->bases, slab->count * sizeof *bases);
        memcpy(scalars, (const void *)(uintptr_t)slab->scalars, slab->count * sizeof *scalars);
    }
    const proofbay_status status = slab->yield(slab->host);
    own->was_cancelled |= status != PROOFBAY_OK;
    if (status != PROOFBAY_OK && !has(own, "ignores_yield")) return fail(error, status, "the base has ended the MSM");

    for (size_t i = 0; i < slab->count; i++)
        if (!blst_scalar_fr_check((const blst_scalar *)&scalars[i]) || blst_p1_affine_is_inf((const blst_p1_affine *)&bases[i]))
            return fail(error, PROOFBAY_INTERNAL, "a scalar is not below r, or a base is at infinity");
    const bool is_wrong = has(own, "wrong") || has(own, "greedy_and_wrong") ||
                          (has(own, "wrong_unless_critical") && slab->priority < PROOFBAY_CRITICAL) ||
                          (has(own, "from_777") && slab->count >= 777) ||
                          (has(own, "from_5000") && slab->count >= 5000) || (has(own, "after_cancel") && own->was_cancelled);
    if (is_wrong) scalars[0].words[0] ^= 2;
    const proofbay_call call = {.size = sizeof call, .is_cancelled = is_never_cancelled};
    return msm_g1(NULL, NULL, bases, scalars, slab->count, &call, sum, error);
}

static proofbay_status msm_on_base(void *device, const proofbay_slab *slab, proofbay_g1 *sum, proofbay_error *error) {
    handle *own = device;
    if (has(own, "declines") || (has(own, "declines_some") && ++own->calls % 3 == 0)) return PROOFBAY_UNSUPPORTED;
    if (__atomic_fetch_add(&own->running, 1, __ATOMIC_SEQ_CST) > 0) return fail(error, PROOFBAY_INTERNAL, "two calls overlap");
    proofbay_g1 *bases = malloc(slab->count * sizeof *bases);
    proofbay_integer *scalars = malloc(slab->count * sizeof *scalars);
    const proofbay_status status = sum_on_host(own, slab, bases, scalars, sum, error);
    free(bases);
    free(scalars);
    __atomic_fetch_sub(&own->running, 1, __ATOMIC_SEQ_CST);
    return status;
}

static const void *find_extension(const char *name) {
    static const proofbay_device_msm_extension table = {sizeof table, workspace_bytes, msm_on_base};
    return strcmp(name, PROOFBAY_DEVICE_MSM) == 0 ? &table : NULL;
}

__attribute__((visibility("default"))) const proofbay_backend *proofbay_c_backend(void) {
    static proofbay_option option = {"msm_fault", "none", NULL, "The bug to have, or how to decline."};
    static const proofbay_backend table = {
        .size = sizeof table,
        .abi_major = PROOFBAY_ABI_MAJOR,
        .name = "on_base",
        .version = "7",
        .open = open_on_base,
        .close = free,
        .options = &option,
        .option_count = 1,
        .extension = find_extension,
    };
    if (is("shared_option")) option.name = "colour";
    return is("no_msm") ? example_backend() : &table;
}
