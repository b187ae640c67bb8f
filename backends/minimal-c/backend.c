/* The shortest backend in C: two MSMs and an NTT, on blst. The host does the rest of a proof.
 *
 * The header's points and scalars have blst's layout, so a pointer cast is all the conversion they need. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "blst.h"
#include "proofbay.h"

enum { SCALAR_BITS = 255 };

/* 7^((r - 1) / 2^32), the root of unity of the largest domain. */
static const uint64_t ROOT_OF_UNITY[4] = {0x3829971f439f0d2b, 0xb63683508c2280b9, 0xd09b681922c813b4,
                                          0x16a2a19edfe81f20};

static proofbay_status fail(proofbay_error *error, proofbay_status status, const char *message) {
    snprintf(error->message, sizeof error->message, "%s", message);
    return status;
}

static proofbay_status list_devices(proofbay_device *devices, size_t capacity, size_t *count, proofbay_error *error) {
    *count = capacity > 0;
    if (*count) strcpy(devices[0].name, "One CPU thread");
    return PROOFBAY_OK;
}

/* A real backend makes its context here, and puts a pointer to it in *device. */
static proofbay_status open_device(const proofbay_settings *settings, void **device, proofbay_error *error) {
    return settings->ordinal == 0 ? PROOFBAY_OK : fail(error, PROOFBAY_BAD_INPUT, "the only device is number 0");
}

static void close_device(void *device) {}

/* The host cannot interrupt a call. So a long MSM runs in parts of this many terms, and checks for cancellation
 * between the parts. */
enum { PART = 1 << 14 };

static size_t next_part(size_t left) { return left < PART ? left : PART; }

static proofbay_status msm_g1(void *device, void *kept, const proofbay_g1 *bases, const proofbay_integer *scalars,
                              size_t count, const proofbay_call *call, proofbay_g1 *sum, proofbay_error *error) {
    limb_t *scratch = malloc(blst_p1s_mult_pippenger_scratch_sizeof(PART));
    if (!scratch) return fail(error, PROOFBAY_OUT_OF_MEMORY, "no memory for the buckets");
    blst_p1 total = {0}, part;
    size_t done = 0;
    for (; done < count && !call->is_cancelled(call->host); done += PART) {
        /* blst reads a list of one pointer followed by a null as a contiguous array. */
        const blst_p1_affine *points[] = {(const blst_p1_affine *)(bases + done), NULL};
        const byte *factors[] = {(const byte *)(scalars + done), NULL};
        blst_p1s_mult_pippenger(&part, points, next_part(count - done), factors, SCALAR_BITS, scratch);
        blst_p1_add_or_double(&total, &total, &part);
    }
    free(scratch);
    blst_p1_to_affine((blst_p1_affine *)sum, &total);
    return done < count ? fail(error, PROOFBAY_CANCELLED, "the host cancelled the call") : PROOFBAY_OK;
}

static proofbay_status msm_g2(void *device, const proofbay_g2 *bases, const proofbay_integer *scalars, size_t count,
                              const proofbay_call *call, proofbay_g2 *sum, proofbay_error *error) {
    limb_t *scratch = malloc(blst_p2s_mult_pippenger_scratch_sizeof(PART));
    if (!scratch) return fail(error, PROOFBAY_OUT_OF_MEMORY, "no memory for the buckets");
    blst_p2 total = {0}, part;
    size_t done = 0;
    for (; done < count && !call->is_cancelled(call->host); done += PART) {
        const blst_p2_affine *points[] = {(const blst_p2_affine *)(bases + done), NULL};
        const byte *factors[] = {(const byte *)(scalars + done), NULL};
        blst_p2s_mult_pippenger(&part, points, next_part(count - done), factors, SCALAR_BITS, scratch);
        blst_p2_add_or_double(&total, &total, &part);
    }
    free(scratch);
    blst_p2_to_affine((blst_p2_affine *)sum, &total);
    return done < count ? fail(error, PROOFBAY_CANCELLED, "the host cancelled the call") : PROOFBAY_OK;
}

static void reverse_bits(blst_fr *x, size_t size) {
    for (size_t i = 1, reversed = 0; i < size; i++) {
        size_t bit = size / 2;
        for (; reversed & bit; bit /= 2) reversed ^= bit;
        reversed |= bit;
        if (i < reversed) {
            const blst_fr other = x[reversed];
            x[reversed] = x[i];
            x[i] = other;
        }
    }
}

/* The textbook Cooley-Tukey transform. */
static proofbay_status ntt(void *device, proofbay_scalar *values, uint32_t log_size, const proofbay_call *call,
                           proofbay_error *error) {
    blst_fr *x = (blst_fr *)values;
    const size_t size = (size_t)1 << log_size;
    reverse_bits(x, size);
    for (uint32_t stage = 1; stage <= log_size; stage++) {
        if (call->is_cancelled(call->host)) return fail(error, PROOFBAY_CANCELLED, "the host cancelled the call");
        blst_fr root, one;
        blst_fr_from_uint64(&one, (const uint64_t[4]){1});
        blst_fr_from_uint64(&root, ROOT_OF_UNITY);
        for (uint32_t i = stage; i < 32; i++) blst_fr_sqr(&root, &root);

        const size_t half = (size_t)1 << (stage - 1);
        for (blst_fr *block = x; block < x + size; block += 2 * half) {
            blst_fr twiddle = one, product;
            for (size_t i = 0; i < half; i++) {
                blst_fr_mul(&product, &block[half + i], &twiddle);
                blst_fr_sub(&block[half + i], &block[i], &product);
                blst_fr_add(&block[i], &block[i], &product);
                blst_fr_mul(&twiddle, &twiddle, &root);
            }
        }
    }
    return PROOFBAY_OK;
}

static const proofbay_kernels kernels = {.size = sizeof kernels, .msm_g1 = msm_g1, .msm_g2 = msm_g2, .ntt = ntt};

static const proofbay_backend backend = {
    .size = sizeof backend,
    .abi_major = PROOFBAY_ABI_MAJOR,
    .name = "minimal_c",
    .version = "0.1.0",
    .devices = list_devices,
    .open = open_device,
    .close = close_device,
    .kernels = &kernels,
};

const proofbay_backend *proofbay_c_backend(void) { return &backend; }
