/* The example in C, changed as a test asks: other tables, broken ones, and wrong kernels.
 *
 * The tests build it once, and write a variant's name over the placeholder in a copy of the file. */
#include "proofbay.h"
#define proofbay_c_backend example_backend
#include "../../../backends/minimal-c/backend.c"
#undef proofbay_c_backend
#include "prover.h"

static volatile char variant[32] = "the variant's name goes here";

static bool is(const char *name) {
    size_t i = 0;
    while (name[i] && variant[i] == name[i]) i++;
    return variant[i] == name[i];
}

/* The planted bugs. No proof of the suite has an MSM of these sizes, or such an NTT. */
static bool is_unlucky(size_t count) {
    return (is("planted") && count == (1 << 12) + 1) || (is("planted_large") && count == (1 << 17) + 1);
}

static proofbay_status faulty_msm_g1(void *device, void *kept, const proofbay_g1 *bases, const proofbay_integer *scalars,
                                     size_t count, const proofbay_call *call, proofbay_g1 *sum, proofbay_error *error) {
    if (is("unwritten")) return PROOFBAY_OK;
    if (is("silent")) return PROOFBAY_INTERNAL;
    int *uses = kept;
    const bool is_wrong = is_unlucky(count) ? (!uses || ++*uses == 2) : is("from_777") && count >= 777;
    const proofbay_status status = msm_g1(device, NULL, bases, scalars, count - is_wrong, call, sum, error);
    if (is("bad_point")) sum->y[0] ^= 1;
    return status;
}

static proofbay_status faulty_msm_g2(void *device, const proofbay_g2 *bases, const proofbay_integer *scalars, size_t count,
                                     const proofbay_call *call, proofbay_g2 *sum, proofbay_error *error) {
    return msm_g2(device, bases, scalars, count - is_unlucky(count), call, sum, error);
}

static proofbay_status faulty_ntt(void *device, proofbay_scalar *values, uint32_t log_size, const proofbay_call *call,
                                  proofbay_error *error) {
    const bool is_largest = values[0].words[0] == 0xffffffff00000000 && values[0].words[3] == 0x73eda753299d7d48;
    const bool is_skipped = (is("planted") && is_largest && log_size == 9) || (is("planted_large") && log_size == 23);
    return is_skipped ? PROOFBAY_OK : ntt(device, values, log_size, call, error);
}

static proofbay_status keep_g1(void *device, const proofbay_g1 *bases, size_t count, const proofbay_loading *loading,
                               void **kept, proofbay_error *error) {
    *kept = calloc(1, sizeof(int));
    return PROOFBAY_OK;
}

static proofbay_status open_with_option(const proofbay_settings *settings, void **device, proofbay_error *error) {
    const char *colour = settings->values[0];
    if (strcmp(colour, "red") && strcmp(colour, "blue")) return fail(error, PROOFBAY_BAD_INPUT, "colour is red or blue");
    settings->log(settings->logger, PROOFBAY_LOG_INFO, "opened in C, with a byte that is no UTF-8: \xff");
    return open_device(settings, device, error);
}

static proofbay_status memory(void *device, proofbay_memory *memory, proofbay_error *error) {
    memory->free_bytes = 12345;
    return PROOFBAY_OK;
}

__attribute__((visibility("default"))) const proofbay_backend *proofbay_c_backend(void) {
    /* What follows each table stands for the members of a later release. */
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
