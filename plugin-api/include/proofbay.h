/* The C ABI of a proofbay backend, for C99 and C++.
 *
 * A library exports the function proofbay_c_backend, which returns a table. The table implements one of three
 * levels:
 *
 *   one kernel  The MSM in G1, on device pointers. A base backend does the rest of a proof on the card.
 *   kernels     MSMs, an NTT or both, on host pointers. The host does the rest of a proof on the CPU.
 *   prover      Whole Groth16 proofs over BLS12-381, for r = s = 0.
 *
 * Ownership. The host owns every buffer that it passes, and lends it until the call returns, unless
 * a comment says otherwise. Inputs can be mapped read-only. Nothing is freed across the boundary.
 *
 * Alignment. A buffer in host memory has only the alignment of its type, which is at most 8 bytes. For the
 * alignment of the buffers on a card, see proofbay_slab.
 *
 * Threads. Any thread may make any call. Calls on one handle from `open` never overlap, with two exceptions:
 * `memory` and `workspace_bytes` can be called at any time, and a prover that sets PROOFBAY_OVERLAP gets
 * overlapping calls. Calls on two handles can run at the same time, even if both handles are for the same
 * device. So keep scratch memory in the handle, and not in a global. `devices` and `open` can be called at any
 * time and in any order. No call may throw, exit or print.
 *
 * Failure. A call that fails must free what it allocated, because the host ignores its outputs.
 *
 * Linking. The host loads a private copy of the library, so $ORIGIN finds nothing. Link statically.
 *
 * Growth. A struct that begins with `size` can gain members at its end. No other struct ever changes. In your
 * tables, set `size` with sizeof. The host treats members beyond `size` as zero, and ignores members that it
 * does not know. In a struct from the host, read only the members that lie within its `size`.
 */
#ifndef PROOFBAY_H
#define PROOFBAY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A host loads every library that has the same major version as its own. */
#define PROOFBAY_ABI_MAJOR 1

/* Numbers and points
 *
 * Words are least significant first. Every number is fully reduced, and a backend's outputs must be too. */

/* x in Montgomery form: x * 2^256 mod r. This is blst_fr. */
typedef struct proofbay_scalar { uint64_t words[4]; } proofbay_scalar;

/* A plain integer below r, not in Montgomery form. Its bytes are a blst_scalar. */
typedef struct proofbay_integer { uint64_t words[4]; } proofbay_integer;

/* Affine points, with coordinates in Montgomery form: x * 2^384 mod p. All zeros is the point at infinity. In
 * G2, the coordinate c0 + c1 * u is stored as {c0, c1}. These are blst_p1_affine and blst_p2_affine. */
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
    PROOFBAY_DEVICE_LOST = 5,   /* Only a new process can use the device again. */
    PROOFBAY_INTERNAL = 6       /* Any other fault. */
};

/* A call that fails writes the cause and the remedy here. All text in this ABI is NUL-terminated UTF-8. */
typedef struct proofbay_error { char message[512]; } proofbay_error;

/* Settings and callbacks from the host */

enum { PROOFBAY_LOG_ERROR = 1, PROOFBAY_LOG_WARN = 2, PROOFBAY_LOG_INFO = 3, PROOFBAY_LOG_DEBUG = 4 };

typedef struct proofbay_settings {
    size_t size;
    uint32_t ordinal; /* The device's index. If it is out of range, return PROOFBAY_BAD_INPUT. */
    uint32_t threads; /* How many threads the backend may keep busy: at least 1. */
    /* The value of each option, in the order of proofbay_backend.options. */
    const char *const *values;
    /* Any thread may call log(logger, ...), for the life of the process. */
    void (*log)(const void *logger, uint32_t level, const char *message);
    const void *logger;
} proofbay_settings;

enum { PROOFBAY_LOW = 100, PROOFBAY_NORMAL = 200, PROOFBAY_HIGH = 300, PROOFBAY_CRITICAL = 400 };

/* The context of one call. Any thread may use it until that call returns. Pass `host` to the callbacks. */
typedef struct proofbay_call {
    size_t size;
    uint32_t priority; /* Any number. A larger one is more urgent. */
    bool (*is_cancelled)(const void *host);
    /* Reports a phase that has just ended. A phase's name is made of lower-case letters, digits and
     * underscores. */
    void (*report)(const void *host, const char *phase, uint64_t nanoseconds);
    const void *host;
} proofbay_call;

/* The context of a call that loads a key or keeps bases. The rules of proofbay_call apply to it too. */
typedef struct proofbay_loading {
    size_t size;
    /* Identifies the points, for example in a cache. The same points always give the same digest. Another key,
     * another form of the key, or other bases give a different one. It does not cover every byte. */
    uint8_t digest[32];
    /* The backend's own folder for precomputed data, or "". The folder need not exist, and can be deleted at
     * any time. */
    const char *cache;
    /* How many bytes may be page-locked, counted from the start of H and on through B, A and L, in that order.
     * UINT64_MAX means all of them. */
    uint64_t lockable_bytes;
    bool (*is_cancelled)(const void *host);
    /* Reports that `done` of `total` steps are finished. The backend chooses the size of a step. Each report
     * restarts the host's watchdog. */
    void (*progress)(const void *host, uint64_t done, uint64_t total);
    const void *host;
} proofbay_loading;

/* The memory that the backend needs to hold a key and prove with it. The host's buffers are not counted. */
typedef struct proofbay_footprint {
    uint64_t host_bytes;         /* Host memory, at the peak. */
    uint64_t device_bytes;       /* Device memory needed to run at full speed. */
    uint64_t least_device_bytes; /* Device memory needed to run at all. */
} proofbay_footprint;

/* Kernels
 *
 * Any function can be null, but at least one of msm_g1, msm_g2 and ntt must be set. The host computes the
 * missing kernels on the CPU. */

typedef struct proofbay_kernels {
    size_t size;
    /* sum = scalars[0] * bases[0] + ... There are 1 to 2^30 terms. No base is at infinity, but two bases can be
     * equal or opposite, and scalars can be zero.
     *
     * `kept` is null, or what keep_g1 returned for exactly these `bases` and this `count`: an MSM never uses
     * only a part of the kept bases. Do not recognise bases by their address, because the host reuses a buffer
     * after a call and after drop_g1. */
    proofbay_status (*msm_g1)(void *device, void *kept, const proofbay_g1 *bases, const proofbay_integer *scalars,
                              size_t count, const proofbay_call *call, proofbay_g1 *sum, proofbay_error *error);
    proofbay_status (*msm_g2)(void *device, const proofbay_g2 *bases, const proofbay_integer *scalars, size_t count,
                              const proofbay_call *call, proofbay_g2 *sum, proofbay_error *error);
    /* Replaces values[j] with the sum over k of values[k] * w^(j * k), where w = 7^((r - 1) / 2^log_size) and
     * log_size is 1 to 30. Input and output are both in natural order. The host builds the inverse and coset
     * transforms from this one. */
    proofbay_status (*ntt)(void *device, proofbay_scalar *values, uint32_t log_size, const proofbay_call *call,
                           proofbay_error *error);
    /* Offers bases that many MSMs will use, so that the library can upload them or precompute from them. They
     * stay valid until drop_g1. If the card has no room, decline: leave *kept null and return PROOFBAY_OK. Each
     * MSM over these bases then gets a null `kept`. Any other status fails the loading of the key. Set both
     * keep_g1 and drop_g1, or neither. */
    proofbay_status (*keep_g1)(void *device, const proofbay_g1 *bases, size_t count, const proofbay_loading *loading,
                               void **kept, proofbay_error *error);
    void (*drop_g1)(void *device, void *kept);
    /* Reports the memory that the kernels need for one key. `count` is an upper bound on the terms of each MSM
     * in either group, on the values of each NTT, and on the bases offered to keep_g1. The host calls keep_g1
     * once for each key. */
    proofbay_status (*footprint)(void *device, size_t count, proofbay_footprint *footprint, proofbay_error *error);
} proofbay_kernels;

/* One kernel on a base backend
 *
 * The library names its base backend in proofbay_base, and returns a table for PROOFBAY_DEVICE_MSM from
 * `extension`. The host loads both libraries. The base backend lists the devices, holds the keys and the card's
 * memory, and calls the library for the MSMs over H, L and A. Its CUDA context, which is the card's primary
 * context, is current during `open`, `close` and `msm_g1`. The ordinal in proofbay_settings is CUDA's device
 * ordinal.
 *
 * Do not allocate memory on the card: use only the workspace, because the base backend may have filled the
 * rest. */

/* Define this as the base's name: const char proofbay_base[] = "cuda";
 * The host reads the name from the library's file, so that it can check both files before it runs either. */
__attribute__((visibility("default"))) extern const char proofbay_base[];

/* The terms of an MSM, or of a part of one. Each address is a CUdeviceptr. The buffers and the stream are lent
 * until msm_g1 returns. */
typedef struct proofbay_slab {
    size_t size;
    /* An array of `count` proofbay_g1, read-only, aligned to 32 bytes. No point is at infinity, but two points
     * can be equal or opposite. In the next call, the same address can hold other points. */
    uint64_t bases;
    /* A proofbay_integer for each base, read-only, aligned to 256 bytes. Any can be zero. */
    uint64_t scalars;
    size_t count; /* 1 to 2^26. */
    /* Scratch memory of the size that the workspace_bytes function asked for, aligned to 256 bytes. Its initial
     * contents are arbitrary. */
    uint64_t workspace;
    size_t workspace_bytes;
    /* A CUstream, which is idle when the call begins. Work on another stream must have ended when the call
     * yields or returns. */
    void *stream;
    uint32_t priority; /* As in proofbay_call. A WinningPoSt has PROOFBAY_CRITICAL. */
    /* Waits until the stream is idle, then lets a waiting WinningPoSt use the card first. The buffers keep
     * their contents. A WinningPoSt is urgent and has to wait for your kernels, so call yield(host) after every
     * 50 ms or so of work. If it returns any status but PROOFBAY_OK, stop the MSM and return that status. */
    proofbay_status (*yield)(const void *host);
    const void *host;
} proofbay_slab;

#define PROOFBAY_DEVICE_MSM "proofbay/device-msm/1"
typedef struct proofbay_device_msm_extension {
    size_t size;
    /* Returns how many bytes of workspace a slab of `count` terms needs, or SIZE_MAX to decline slabs of that
     * size. The base backend lends what its own MSM would take, and at most 128 MiB more. If it has less
     * room, it asks again with a smaller `count`. This can be called at any time, and must not block or use the
     * card. */
    size_t (*workspace_bytes)(void *device, size_t count);
    /* sum = scalars[0] * bases[0] + ..., written to host memory. Return PROOFBAY_UNSUPPORTED to decline the
     * slab. The base backend then computes this slab itself, along with the rest of the MSM that the slab is
     * part of. */
    proofbay_status (*msm_g1)(void *device, const proofbay_slab *slab, proofbay_g1 *sum, proofbay_error *error);
} proofbay_device_msm_extension;

/* Whole provers */

#define PROOFBAY_SLICE(T) struct { const T *data; size_t len; }

/* Variable i is a member if bit i % 64 of words[i / 64] is set. ranks[w] counts the members before word w. */
typedef struct proofbay_variable_set {
    PROOFBAY_SLICE(uint64_t) words;
    PROOFBAY_SLICE(uint32_t) ranks;
} proofbay_variable_set;

/* A block of rows that the circuit can repeat. Its columns are numbered locally: first the variables that it
 * imports, then its own inputs, then its own private variables. */
typedef struct proofbay_template {
    uint32_t first_stored_row, rows, imports, inputs, privates;
} proofbay_template;

/* A template, placed in the circuit. Its import c is the variable circuit.imports[first_import + c]. */
typedef struct proofbay_instance {
    uint32_t template_index, first_row, first_import, first_input, first_private;
} proofbay_instance;

/* One entry of a matrix: a local column of the template, and an index into circuit.coefficients. */
typedef struct proofbay_term { uint32_t column, coefficient; } proofbay_term;

/* The matrices A, B and C. Row i is the evaluation at w^i, in the smallest power-of-two domain that holds
 * `rows`. Variable 0 is the constant 1, then come the other inputs, then the private variables. The rows
 * include the extra row that Groth16 adds for each input. Every index is in range. */
typedef struct proofbay_circuit {
    uint32_t rows, inputs, variables;
    PROOFBAY_SLICE(proofbay_template) templates;
    PROOFBAY_SLICE(proofbay_instance) instances; /* They cover every row once, in order. */
    PROOFBAY_SLICE(uint32_t) imports;
    /* Linear combination k runs from terms[offsets[k]] up to, but not including, terms[offsets[k + 1]]. Stored
     * row t has three combinations: k = 3t in A, 3t + 1 in B and 3t + 2 in C. */
    PROOFBAY_SLICE(uint32_t) offsets;
    PROOFBAY_SLICE(proofbay_term) terms;
    PROOFBAY_SLICE(proofbay_scalar) coefficients; /* None is zero. The first two are 1 and -1. */
    proofbay_variable_set in_a, in_b;             /* The variables that occur in A, and in B. */
} proofbay_circuit;

/* The points of a proving key. No point is at infinity, but two points can be equal or opposite. */
typedef struct proofbay_points {
    proofbay_g1 alpha;
    proofbay_g2 beta;
    PROOFBAY_SLICE(proofbay_g1) h; /* A point per quotient coefficient, lowest first: domain size - 1 in all. */
    PROOFBAY_SLICE(proofbay_g1) l; /* A point per private variable. */
    PROOFBAY_SLICE(proofbay_g1) a; /* A point per member of in_a. */
    PROOFBAY_SLICE(proofbay_g2) b; /* A point per member of in_b. */
} proofbay_points;

/* The arrays stay valid and unchanged until drop_key. The struct itself does not, so copy it. */
typedef struct proofbay_key {
    proofbay_circuit circuit;
    proofbay_points points;
    PROOFBAY_SLICE(uint8_t) file; /* For PROOFBAY_READS_KEY_FILE: the key file's path, not NUL-terminated. */
} proofbay_key;

/* If a variable is in `wide`, as every input is, its value is in `values`, at its position among the members of
 * `wide`. Any other variable is 0 or 1, and its value is its bit in `ones`. These values are secret: keep them
 * out of logs. */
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
    PROOFBAY_READS_KEY_FILE = 8 /* The prover reads key.file, and gets empty queries. */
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
    /* Writes a proof for each of the `count` witnesses. `count` is 1 to max_batch. */
    proofbay_status (*prove)(void *device, void *loaded, const proofbay_witness *witnesses, size_t count,
                             const proofbay_call *call, proofbay_proof *proofs, proofbay_error *error);
    /* The members from here on are optional. In a derived key, H has a point for each row, and L has a point
     * for each member of in_l. The manual's page on design gives the formula for proving with such a key. */
    uint64_t takes_derived_keys; /* 0 or 1. */
} proofbay_prover;

/* The extension with which a prover accepts snarkjs's .zkey files without conversion. A library of kernels does
 * not need it.
 *
 * In a coset key, H has n points, where n is the domain's size. Let a, b and c be the polynomials that
 * interpolate Az, Bz and their pointwise product, and let g = 7^((r - 1) / 2n). The proof's c is then
 *
 *   sum z[i] * L[i] + sum (a * b - c)(g * w^k) * H[k]
 *
 * The formula does not use the circuit's matrix C, which may be empty. It must hold for every witness, even one
 * that does not satisfy the circuit. */
#define PROOFBAY_COSET_KEY "proofbay/coset-key/1"
typedef struct proofbay_coset_key_extension {
    size_t size;
    /* Like the prover's load_key. The prover's `prove` and `drop_key` get *loaded like any other key. */
    proofbay_status (*load_key)(void *device, const proofbay_key *key, const proofbay_loading *loading, void **loaded,
                                proofbay_error *error);
} proofbay_coset_key_extension;

/* The library */

typedef struct proofbay_option {
    const char *name; /* In lower case. */
    const char *default_value;
    /* Null, or a null-terminated list that includes the default. The conformance suite and the benchmarks try
     * each choice. If no choice is a number, the host refuses any other value, and passes the chosen value
     * spelled as it is in the list. If a choice is a number, or there is no list, `open` must check the
     * value. */
    const char *const *choices;
    const char *help;
} proofbay_option;

/* The host zeroes this struct before `devices` fills it in. Only the name is required. */
typedef struct proofbay_device {
    char name[128];
    char uuid[64]; /* Stays the same across reboots and changes in the order of devices. */
    char driver[64];
    uint64_t memory_bytes; /* 0 for a device that works in host memory. */
} proofbay_device;

typedef struct proofbay_memory {
    uint64_t held_bytes; /* Device memory that the backend holds. */
    uint64_t free_bytes; /* Device memory that no program holds. */
} proofbay_memory;

/* The root table. The library owns the table and all that it points to, and must never change or free them. */
typedef struct proofbay_backend {
    size_t size;
    uint32_t abi_major; /* PROOFBAY_ABI_MAJOR */
    const char *name;   /* Short, and in lower case. */
    const char *version;
    /* Describes up to `capacity` devices, and writes their number to *count. If there are none, return an error
     * that says why. A library with a base backend leaves this null. */
    proofbay_status (*devices)(proofbay_device *devices, size_t capacity, size_t *count, proofbay_error *error);
    /* Opens a device, and sets *device to any value, even null. The host passes that value to the other
     * functions. */
    proofbay_status (*open)(const proofbay_settings *settings, void **device, proofbay_error *error);
    /* Closes a device. The host calls this only when no key is loaded and no call is running. */
    void (*close)(void *device);
    /* Exactly one of these two is null. A library with a base leaves both null. */
    const proofbay_kernels *kernels;
    const proofbay_prover *prover;
    /* The members from here on are optional. */
    const proofbay_option *options;
    size_t option_count;
    /* Reports the state of the device's memory. This can be called at any time, and must not wait for a running
     * call. */
    proofbay_status (*memory)(void *device, proofbay_memory *memory, proofbay_error *error);
    /* Returns the table of the extension with this name, or null. This must work on a machine without a
     * device. */
    const void *(*extension)(const char *name);
} proofbay_backend;

/* Returns the library's root table. This must work on a machine without a device. */
__attribute__((visibility("default"))) const proofbay_backend *proofbay_c_backend(void);

#ifdef __cplusplus
}
#endif
#endif
