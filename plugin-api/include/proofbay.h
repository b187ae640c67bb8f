/* The C ABI of a proofbay backend, for C99 and C++.
 *
 * A library exports proofbay_c_backend. Its table offers one of three levels:
 *
 *   one kernel  The MSM in G1, on device pointers. A base backend does the rest of a proof on the card.
 *   kernels     MSMs, an NTT or both, on host pointers. The host does the rest of a proof on the CPU.
 *   prover      Whole Groth16 proofs over BLS12-381, for r = s = 0.
 *
 * Ownership. The host owns every buffer that it passes, and lends it until the call returns, unless
 * a comment says otherwise. Inputs can be mapped read-only. Nothing is freed across the boundary.
 *
 * Alignment. A buffer in the host's memory is aligned for its type, which is at most 8 bytes, and no
 * further. proofbay_slab gives the alignment of the buffers on a card.
 *
 * Threads. Any thread may make any call. Calls on one handle from `open` come one at a time, apart from
 * `memory` and `workspace_bytes`, and unless a prover claims PROOFBAY_OVERLAP. Calls on two handles can
 * run at the same time, even if both handles are of one device. So keep scratch memory in the handle,
 * and not in a global. `devices` and `open` can come at any time and in any order. No call may throw,
 * exit or print.
 *
 * Failure. A call that fails must free what it made: the host ignores its outputs.
 *
 * Linking. The host loads a private copy of the library, so $ORIGIN finds nothing. Link statically.
 *
 * Growth. A struct that begins with `size` can gain members at its end, and no other ever changes. In
 * your tables, set `size` with sizeof. A host takes members past it as zero, and ignores those that it
 * does not know. Of the host's structs, read only the members within their `size`.
 */
#ifndef PROOFBAY_H
#define PROOFBAY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A host loads every library that has its major version. */
#define PROOFBAY_ABI_MAJOR 1

/* Numbers and points
 *
 * Words are least significant first. Every number is fully reduced, and a backend's outputs must be too. */

/* x in Montgomery form: x * 2^256 mod r. This is blst_fr. */
typedef struct proofbay_scalar { uint64_t words[4]; } proofbay_scalar;

/* x itself, below r. Its bytes are a blst_scalar. */
typedef struct proofbay_integer { uint64_t words[4]; } proofbay_integer;

/* Affine points, with coordinates in Montgomery form: x * 2^384 mod p. All zeros is infinity, and
 * c0 + c1 * u is {c0, c1}. These are blst_p1_affine and blst_p2_affine. */
typedef struct proofbay_g1 { uint64_t x[6], y[6]; } proofbay_g1;
typedef struct proofbay_g2 { uint64_t x[2][6], y[2][6]; } proofbay_g2;

/* Failures */

typedef uint32_t proofbay_status;
enum {
    PROOFBAY_OK = 0,
    PROOFBAY_BAD_INPUT = 1,     /* An argument or an option is wrong. */
    PROOFBAY_UNSUPPORTED = 2,   /* The call is valid, but this device cannot serve it. */
    PROOFBAY_OUT_OF_MEMORY = 3, /* The device is still usable. */
    PROOFBAY_CANCELLED = 4,     /* The device is still usable. */
    PROOFBAY_DEVICE_LOST = 5,   /* Only a new process can use it again. */
    PROOFBAY_INTERNAL = 6       /* Any other fault. */
};

/* A call that fails writes the cause and the remedy here. All text is UTF-8, and ends in a zero. */
typedef struct proofbay_error { char message[512]; } proofbay_error;

/* What the host sends along */

enum { PROOFBAY_LOG_ERROR = 1, PROOFBAY_LOG_WARN = 2, PROOFBAY_LOG_INFO = 3, PROOFBAY_LOG_DEBUG = 4 };

typedef struct proofbay_settings {
    size_t size;
    uint32_t ordinal; /* It can be out of range, which is bad input. */
    uint32_t threads; /* How many the backend may keep busy: at least 1. */
    /* The value of each of the backend's options, in their order. */
    const char *const *values;
    /* Any thread may call log(logger, ...), for the life of the process. */
    void (*log)(const void *logger, uint32_t level, const char *message);
    const void *logger;
} proofbay_settings;

enum { PROOFBAY_LOW = 100, PROOFBAY_NORMAL = 200, PROOFBAY_HIGH = 300, PROOFBAY_CRITICAL = 400 };

/* Any thread may use it until its call returns. Pass `host` to the functions. */
typedef struct proofbay_call {
    size_t size;
    uint32_t priority; /* Any number. A larger one is more urgent. */
    bool (*is_cancelled)(const void *host);
    /* Reports a phase that has just ended. Its name is of lower-case letters, digits and underscores. */
    void (*report)(const void *host, const char *phase, uint64_t nanoseconds);
    const void *host;
} proofbay_call;

/* The same, while a key or some bases are loaded. */
typedef struct proofbay_loading {
    size_t size;
    /* The same for the same points, and different for another key, another form of it, or other bases.
     * It does not cover every byte. */
    uint8_t digest[32];
    /* The backend's own folder for precomputation, or "". It need not exist, and can vanish. */
    const char *cache;
    /* How much of H, B, A and L, in that order, may be page-locked. UINT64_MAX is all. */
    uint64_t lockable_bytes;
    bool (*is_cancelled)(const void *host);
    /* Steps can have any size. Each report restarts the host's watchdog. */
    void (*progress)(const void *host, uint64_t done, uint64_t total);
    const void *host;
} proofbay_loading;

/* The memory that holding a key and proving with it take, without the host's buffers. */
typedef struct proofbay_footprint {
    uint64_t host_bytes;         /* At the peak. */
    uint64_t device_bytes;       /* For full speed. */
    uint64_t least_device_bytes; /* Below this it cannot run. */
} proofbay_footprint;

/* Kernels
 *
 * Any of these can be null, but not the first three together. The host's CPU stands in for the rest. */

typedef struct proofbay_kernels {
    size_t size;
    /* sum = scalars[0] * bases[0] + ... There are 1 to 2^30 terms. No base is at infinity, but bases
     * can be equal or opposite, and scalars zero. `kept` is null, or what keep_g1 gave for exactly these
     * `bases` and this `count`: an MSM is never shorter than its kept bases. An address says nothing of
     * the contents, since the host reuses a buffer after a call and after drop_g1. */
    proofbay_status (*msm_g1)(void *device, void *kept, const proofbay_g1 *bases, const proofbay_integer *scalars,
                              size_t count, const proofbay_call *call, proofbay_g1 *sum, proofbay_error *error);
    proofbay_status (*msm_g2)(void *device, const proofbay_g2 *bases, const proofbay_integer *scalars, size_t count,
                              const proofbay_call *call, proofbay_g2 *sum, proofbay_error *error);
    /* Replaces values[j] with the sum of values[k] * w^(j * k), where w = 7^((r - 1) / 2^log_size) and
     * log_size is 1 to 30. Both sides are in natural order. The host makes all other transforms of this. */
    proofbay_status (*ntt)(void *device, proofbay_scalar *values, uint32_t log_size, const proofbay_call *call,
                           proofbay_error *error);
    /* Offers bases that many MSMs will use, to upload or to precompute from. They stay valid until drop_g1.
     * If the card has no room, decline: leave *kept null and return PROOFBAY_OK. Each MSM then comes with a
     * null `kept`. Any other status fails the loading of the key. Give both functions or neither. */
    proofbay_status (*keep_g1)(void *device, const proofbay_g1 *bases, size_t count, const proofbay_loading *loading,
                               void **kept, proofbay_error *error);
    void (*drop_g1)(void *device, void *kept);
    /* The memory that the kernels take for one key. `count` bounds the terms of each MSM in either group,
     * the values of each NTT, and the bases that the key offers to keep_g1, which it calls once. */
    proofbay_status (*footprint)(void *device, size_t count, proofbay_footprint *footprint, proofbay_error *error);
} proofbay_kernels;

/* One kernel on a base backend
 *
 * The library names its base, and has a table for PROOFBAY_DEVICE_MSM. The host loads both libraries. The
 * base lists the devices, holds the keys and the card's memory, and calls the library for its MSMs over H,
 * L and A. The base's CUDA context, which is the card's primary context, is current during `open`, `close`
 * and `msm_g1`. The settings' ordinal is CUDA's.
 *
 * Take no memory on the card but the workspace: the base may have filled the rest. */

/* Define this as the base's name: const char proofbay_base[] = "cuda";
 * The host reads the name from the library's file, so that it can check both files before it runs either. */
__attribute__((visibility("default"))) extern const char proofbay_base[];

/* The terms of one MSM. Each address is a CUdeviceptr. All of it is lent until msm_g1 returns. */
typedef struct proofbay_slab {
    size_t size;
    /* `count` of proofbay_g1, read-only, aligned to 32 bytes. None is at infinity, but they can be equal
     * or opposite. The same address holds other bases in the next call. */
    uint64_t bases;
    /* A proofbay_integer for each base, read-only, aligned to 256 bytes. Any can be zero. */
    uint64_t scalars;
    size_t count; /* 1 to 2^26. */
    /* As many bytes as workspace_bytes has asked for, aligned to 256 bytes. It comes with any contents. */
    uint64_t workspace;
    size_t workspace_bytes;
    /* A CUstream, which is idle when the call begins. Work on another stream must have ended when the call
     * yields or returns. */
    void *stream;
    uint32_t priority; /* As in proofbay_call. A WinningPoSt has PROOFBAY_CRITICAL. */
    /* Waits for the stream, and then for a WinningPoSt that wants the card. The buffers keep their
     * contents. A WinningPoSt waits behind your kernels, so call yield(host) after each 50 ms or so of
     * work. Any status but PROOFBAY_OK ends the MSM: return that status. */
    proofbay_status (*yield)(const void *host);
    const void *host;
} proofbay_slab;

#define PROOFBAY_DEVICE_MSM "proofbay/device-msm/1"
typedef struct proofbay_device_msm_extension {
    size_t size;
    /* The workspace for a slab of `count` terms, or SIZE_MAX to decline such slabs. If the base has less
     * room, it asks again for smaller slabs. This can come at any time, and must not wait or use the card. */
    size_t (*workspace_bytes)(void *device, size_t count);
    /* sum = scalars[0] * bases[0] + ..., written to the host's memory. Return PROOFBAY_UNSUPPORTED to
     * decline. The base then computes this slab, and the rest of the MSM that the slab is part of. */
    proofbay_status (*msm_g1)(void *device, const proofbay_slab *slab, proofbay_g1 *sum, proofbay_error *error);
} proofbay_device_msm_extension;

/* Whole provers */

#define PROOFBAY_SLICE(T) struct { const T *data; size_t len; }

/* Variable i is a member if bit i % 64 of words[i / 64] is set. ranks[w] counts the members before word w. */
typedef struct proofbay_variable_set {
    PROOFBAY_SLICE(uint64_t) words;
    PROOFBAY_SLICE(uint32_t) ranks;
} proofbay_variable_set;

/* A block of rows over local columns: its imports, then its own inputs, then its own private variables. */
typedef struct proofbay_template {
    uint32_t first_stored_row, rows, imports, inputs, privates;
} proofbay_template;

/* A template, placed in the circuit. Its import c is the variable circuit.imports[first_import + c]. */
typedef struct proofbay_instance {
    uint32_t template_index, first_row, first_import, first_input, first_private;
} proofbay_instance;

/* A local column, and an index into circuit.coefficients. */
typedef struct proofbay_term { uint32_t column, coefficient; } proofbay_term;

/* The matrices A, B and C. Row i is the evaluation at w^i, in the least power-of-two domain that holds
 * `rows`. Variable 0 is the constant 1, then come the other inputs, then the private variables. The rows
 * include Groth16's own for the inputs. Every index is in range. */
typedef struct proofbay_circuit {
    uint32_t rows, inputs, variables;
    PROOFBAY_SLICE(proofbay_template) templates;
    PROOFBAY_SLICE(proofbay_instance) instances; /* They cover every row once, in order. */
    PROOFBAY_SLICE(uint32_t) imports;
    /* Stored row t has terms[offsets[k]] up to terms[offsets[k + 1]], for k = 3t in A, 3t + 1 in B, 3t + 2 in C. */
    PROOFBAY_SLICE(uint32_t) offsets;
    PROOFBAY_SLICE(proofbay_term) terms;
    PROOFBAY_SLICE(proofbay_scalar) coefficients; /* None is zero. The first two are 1 and -1. */
    proofbay_variable_set in_a, in_b;             /* The variables that occur in A, and in B. */
} proofbay_circuit;

/* No point is at infinity, but they can be equal or opposite. */
typedef struct proofbay_points {
    proofbay_g1 alpha;
    proofbay_g2 beta;
    PROOFBAY_SLICE(proofbay_g1) h; /* For each coefficient of the quotient, lowest first: the domain's size - 1. */
    PROOFBAY_SLICE(proofbay_g1) l; /* For each private variable. */
    PROOFBAY_SLICE(proofbay_g1) a; /* For each member of in_a. */
    PROOFBAY_SLICE(proofbay_g2) b; /* For each member of in_b. */
} proofbay_points;

/* The arrays stay valid and unchanged until drop_key. The struct itself does not, so copy it. */
typedef struct proofbay_key {
    proofbay_circuit circuit;
    proofbay_points points;
    PROOFBAY_SLICE(uint8_t) file; /* For PROOFBAY_READS_KEY_FILE: its path, without a final zero. */
} proofbay_key;

/* A variable has its place in `values` if it is in `wide`, as every input is. Otherwise it is its bit of
 * `ones`. These values are secret: keep them out of logs. */
typedef struct proofbay_witness {
    PROOFBAY_SLICE(uint64_t) ones;
    proofbay_variable_set wide;
    PROOFBAY_SLICE(proofbay_scalar) values;
} proofbay_witness;

/* With z the witness, and h = (Az * Bz - Cz) / (X^n - 1): */
typedef struct proofbay_proof {
    proofbay_g1 a; /* alpha + sum z[i] * A[i] */
    proofbay_g2 b; /* beta + sum z[i] * B[i] */
    proofbay_g1 c; /* sum z[i] * L[i] + sum h[j] * H[j] */
} proofbay_proof;

enum {
    PROOFBAY_CANCEL = 1,        /* `prove` watches is_cancelled. */
    PROOFBAY_OVERLAP = 2,       /* Calls may overlap, and a more urgent `prove` gets ahead. */
    PROOFBAY_TIMINGS = 4,       /* `prove` reports its phases. */
    PROOFBAY_READS_KEY_FILE = 8 /* It reads key.file, and gets no queries. */
};

typedef struct proofbay_prover {
    size_t size;
    uint64_t capabilities;
    uint32_t max_batch; /* At least 1. */
    proofbay_status (*footprint)(void *device, const proofbay_circuit *circuit, proofbay_footprint *footprint,
                                 proofbay_error *error);
    /* Several keys can be loaded at once. `in_l` is null unless the key is derived. */
    proofbay_status (*load_key)(void *device, const proofbay_key *key, const proofbay_variable_set *in_l,
                                const proofbay_loading *loading, void **loaded, proofbay_error *error);
    void (*drop_key)(void *device, void *loaded);
    /* Writes a proof for each of 1 to max_batch witnesses. */
    proofbay_status (*prove)(void *device, void *loaded, const proofbay_witness *witnesses, size_t count,
                             const proofbay_call *call, proofbay_proof *proofs, proofbay_error *error);
    /* Optional from here on. A derived key has a point of H for each row, and one of L for each member of
     * in_l. The manual's page on design gives its formula. */
    uint64_t takes_derived_keys; /* 0 or 1. */
} proofbay_prover;

/* The extension with which a prover takes snarkjs's .zkey files as they are. Kernels need none.
 *
 * A coset key has a point of H for each of the domain's n. Let a, b and c be the polynomials through Az, Bz
 * and their pointwise product, and let g = 7^((r - 1) / 2n). The proof's c is then
 *
 *   sum z[i] * L[i] + sum (a * b - c)(g * w^k) * H[k]
 *
 * The circuit's matrix C has no part in that, and may be empty. The formula must hold for every witness,
 * also for one that does not satisfy the circuit. */
#define PROOFBAY_COSET_KEY "proofbay/coset-key/1"
typedef struct proofbay_coset_key_extension {
    size_t size;
    /* As the prover's load_key. Its other functions take *loaded like any key. */
    proofbay_status (*load_key)(void *device, const proofbay_key *key, const proofbay_loading *loading, void **loaded,
                                proofbay_error *error);
} proofbay_coset_key_extension;

/* The library */

typedef struct proofbay_option {
    const char *name; /* In lower case. */
    const char *default_value;
    /* Null, or a list that ends in null and has the default. The conformance suite and the benchmarks try
     * each choice. If no choice is a number, the host refuses any other value, and passes a choice in the
     * list's own spelling. Otherwise, and without a list, `open` must check the value. */
    const char *const *choices;
    const char *help;
} proofbay_option;

/* It comes zeroed. Only the name is needed. */
typedef struct proofbay_device {
    char name[128];
    char uuid[64]; /* It outlasts reboots and reordering. */
    char driver[64];
    uint64_t memory_bytes; /* 0 for one that works in the host's memory. */
} proofbay_device;

typedef struct proofbay_memory {
    uint64_t held_bytes; /* By the backend. */
    uint64_t free_bytes; /* By no program. */
} proofbay_memory;

/* The library owns it and all that it points to, which must never change or be freed. */
typedef struct proofbay_backend {
    size_t size;
    uint32_t abi_major; /* PROOFBAY_ABI_MAJOR */
    const char *name;   /* Short, and in lower case. */
    const char *version;
    /* Describes up to `capacity` devices, and says how many. The error says why there are none. A library
     * with a base leaves this null. */
    proofbay_status (*devices)(proofbay_device *devices, size_t capacity, size_t *count, proofbay_error *error);
    /* *device can be any value, null too. It is passed to the other functions. */
    proofbay_status (*open)(const proofbay_settings *settings, void **device, proofbay_error *error);
    /* No key is loaded and no call is running. */
    void (*close)(void *device);
    /* Exactly one of these two is null. A library with a base leaves both null. */
    const proofbay_kernels *kernels;
    const proofbay_prover *prover;
    /* Optional from here on. */
    const proofbay_option *options;
    size_t option_count;
    /* It can come at any time, and must not wait for a running call. */
    proofbay_status (*memory)(void *device, proofbay_memory *memory, proofbay_error *error);
    /* The table of the extension with this name, or null. It must work on a machine without a device. */
    const void *(*extension)(const char *name);
} proofbay_backend;

/* It must work on a machine without a device. */
__attribute__((visibility("default"))) const proofbay_backend *proofbay_c_backend(void);

#ifdef __cplusplus
}
#endif
#endif
