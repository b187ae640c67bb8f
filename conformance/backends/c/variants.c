/* Variants of the C example, which the tests choose by name: valid tables of other shapes, broken tables, and kernels
 * that give wrong results. */
#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "proofbay.h"
#define proofbay_c_backend example_backend
#include "../../../backends/minimal-c/backend.c"
#undef proofbay_c_backend
#include "prover.h"
#include "variant.h"

/* The MSM sizes at which the "planted" variants are wrong. No proof in the suite has an MSM of these sizes, or an NTT
 * that faulty_ntt skips, so only the kernel cases can catch these bugs. */
static bool is_unlucky(size_t count) {
    return (is("planted") && count == (1 << 12) + 1) || (is("planted_large") && count == (1 << 17) + 1);
}

/* The variants "tail_g1" and "tail_g2" lose the terms after the last whole chunk. */
static size_t without_tail(size_t count, size_t chunk) { return count < chunk ? count : count - count % chunk; }

/* Adds `modulus` to `number`. Both are `words` 64-bit words long. */
static void add_words(uint64_t *number, const uint64_t *modulus, int words) {
    for (int i = 0, carry = 0; i < words; i++) {
        number[i] += modulus[i] + carry;
        carry = number[i] < modulus[i];
    }
}

static const uint64_t R[4] = {0xffffffff00000001, 0x53bda402fffe5bfe, 0x3339d80809a1d805, 0x73eda753299d7d48};
static const uint64_t P[6] = {0xb9feffffffffaaab, 0x1eabfffeb153ffff, 0x6730d2a0f6b0f624,
                              0x64774b84f38512bf, 0x4b1ba7b6434bacd7, 0x1a0111ea397fe69a};

/* The variant "stale" reuses its copy of the last kept bases whenever new bases have the same address and count. */
static struct { const proofbay_g1 *address; size_t count; proofbay_g1 *copy; } last_kept;

static proofbay_status faulty_msm_g1(void *device, void *kept, const proofbay_g1 *bases, const proofbay_integer *scalars,
                                     size_t count, const proofbay_call *call, proofbay_g1 *sum, proofbay_error *error) {
    /* The variant "race" passes its sum through this variable, which all handles share. */
    static proofbay_g1 shared_sum;
    if (is("unwritten")) return PROOFBAY_OK;
    if (is("silent")) return PROOFBAY_INTERNAL;
    int *uses = kept;
    const bool is_wrong = is_unlucky(count) ? (!uses || ++*uses == 2) : is("from_777") && count >= 777;
    if (is("tail_g1")) count = without_tail(count, 1 << 18);
    if (is("stale") && kept) bases = last_kept.copy;
    const proofbay_status status = msm_g1(device, NULL, bases, scalars, count - is_wrong, call, sum, error);
    if (is("race")) {
        shared_sum = *sum;
        nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
        *sum = shared_sum;
    }
    if (is("bad_point")) sum->y[0] ^= 1;
    if (is("unreduced")) add_words(sum->x, P, 6);
    return status;
}

static proofbay_status faulty_msm_g2(void *device, const proofbay_g2 *bases, const proofbay_integer *scalars, size_t count,
                                     const proofbay_call *call, proofbay_g2 *sum, proofbay_error *error) {
    if (is("tail_g2")) count = without_tail(count, 1 << 14);
    return msm_g2(device, bases, scalars, count - is_unlucky(count), call, sum, error);
}

static proofbay_status faulty_ntt(void *device, proofbay_scalar *values, uint32_t log_size, const proofbay_call *call,
                                  proofbay_error *error) {
    const bool is_largest = values[0].words[0] == 0xffffffff00000000 && values[0].words[3] == 0x73eda753299d7d48;
    const bool is_skipped = (is("planted") && is_largest && log_size == 9) || (is("planted_large") && log_size == 23);
    const proofbay_status status = is_skipped ? PROOFBAY_OK : ntt(device, values, log_size, call, error);
    if (is("unreduced") && log_size > 4 && values[1].words[3] == 0) add_words(values[1].words, R, 4);
    return status;
}

static proofbay_status keep_g1(void *device, const proofbay_g1 *bases, size_t count, const proofbay_loading *loading,
                               void **kept, proofbay_error *error) {
    if (is("stale") && (bases != last_kept.address || count != last_kept.count)) {
        last_kept.address = bases;
        last_kept.count = count;
        last_kept.copy = memcpy(realloc(last_kept.copy, count * sizeof *bases), bases, count * sizeof *bases);
    }
    *kept = calloc(1, sizeof(int));
    return PROOFBAY_OK;
}

static proofbay_status open_with_option(const proofbay_settings *settings, void **device, proofbay_error *error) {
    const char *colour = settings->values[0];
    if (strcmp(colour, "red") && strcmp(colour, "blue")) return fail(error, PROOFBAY_INTERNAL, "the host let a colour pass");
    settings->log(settings->logger, PROOFBAY_LOG_INFO, "opened in C, with a byte that is no UTF-8: \xff");
    return open_device(settings, device, error);
}

static proofbay_status memory(void *device, proofbay_memory *memory, proofbay_error *error) {
    memory->free_bytes = 12345;
    return PROOFBAY_OK;
}

__attribute__((visibility("default"))) const proofbay_backend *proofbay_c_backend(void) {
    /* The words after each table simulate the members that a later release of the ABI would add. */
    static struct { proofbay_backend own; uintptr_t later[3]; } root = {.later = {1, 2, 3}};
    static struct { proofbay_kernels own; uintptr_t later[3]; } parts = {.later = {1, 2, 3}};
    static proofbay_prover whole = {sizeof whole, PROOFBAY_CANCEL, 3, footprint, load_key, drop_key, prove, false};
    static const char *const colours[] = {"red", "blue", NULL};
    static const proofbay_option option = {"colour", "red", colours, "It changes nothing."};

    proofbay_backend *table = &root.own;
    *table = *example_backend();
    parts.own = (proofbay_kernels){sizeof parts.own, faulty_msm_g1, faulty_msm_g2, faulty_ntt, keep_g1, drop_key, NULL};
    table->kernels = &parts.own;
    table->memory = memory;

    if (is("prover") || is("both_levels")) table->prover = &whole;
    if (is("prover")) table->kernels = NULL, table->options = &option, table->option_count = 1, table->open = open_with_option;
    if (is("coset_prover")) table->prover = &whole, table->kernels = NULL, table->extension = extension;
    if (is("older")) table->size = offsetof(proofbay_backend, options), parts.own.size = offsetof(proofbay_kernels, msm_g2);
    if (is("newer")) table->size = sizeof root, parts.own.size = sizeof parts;
    if (is("ntt_only") || is("no_kernels")) parts.own.msm_g1 = NULL, parts.own.msm_g2 = NULL;
    if (is("no_kernels")) parts.own.ntt = NULL;
    if (is("size_0")) table->size = 0;
    if (is("size_huge")) parts.own.size = SIZE_MAX;
    if (is("overstated")) memset(&parts.own.keep_g1, 0x5a, sizeof parts.own - offsetof(proofbay_kernels, keep_g1));
    if (is("major_2")) table->abi_major = 2;
    if (is("no_open")) table->open = NULL;
    if (is("no_drop")) parts.own.drop_g1 = NULL;
    return is("null") ? NULL : table;
}
