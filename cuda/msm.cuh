// Types shared by the stages of Pippenger's multi-scalar multiplication (MSM).
//
// Scalars are cut into signed digits (msm_digits.cu), which are sorted by bucket (msm_sort.cu). Points are
// then added into the buckets (msm_affine.cu, msm_sum.cu), and the buckets are reduced (msm_reduce.cu).
#pragma once

#include "kernel.cuh"

// A small key's query can be stored `count` times over: its points P, then the points 2^b P, then 2^2b P, and so on,
// where b is 255 / `count`, rounded up. The copies are `stride` points apart. A scalar then becomes `count` terms of b
// bits, which all use the same windows. That leaves fewer buckets to reduce, and so wider windows pay off.
struct Multiples {
    u32 count, stride;
};

// Divides a term's bits into `count` windows. The first `wider` windows have `narrow_bits` + 1 bits, and the others
// `narrow_bits`. That avoids a short last window, whose digits would all fall into a few buckets. Buckets are numbered
// consecutively across all windows.
//
// `sums` MSMs over the same points can run as one. Then `count` and `wider` are totals over all the MSMs, and window w
// belongs to MSM w mod `sums`.
struct Windows {
    u32 count, narrow_bits, wider, sums;

    INLINE u32 bits(u32 window) const { return narrow_bits + (window < wider); }
    INLINE u32 first_bit(u32 window) const { return window * narrow_bits + min(window, wider); }
    INLINE u32 buckets(u32 window) const { return 1 << (bits(window) - 1); }
    INLINE u32 first_bucket(u32 window) const { return (window + min(window, wider)) << (narrow_bits - 1); }
};

// A digit is stored as 2 * bucket + sign, and an entry as 2 * point index + sign. Sign 1 means subtract.
constexpr u32 ZERO_DIGIT = ~0u;

// One chunk of nonzero scalars. Each window has a row of digits, and each MSM has a row of point indices. A row has
// `capacity` columns, one for each term.
struct Chunk {
    u32 *digits, *points;
    // For each MSM, how many columns of its rows are filled.
    u32 *counts;
    Windows windows;
    Multiples multiples;
    u32 capacity;
};

// A bucket in affine coordinates carries its sum from earlier chunks into the next chunk, as its first entry. That
// entry is CARRIED + 2 * bucket.
constexpr u32 CARRIED = 1u << 31;

// The entries of one slot. A slot is the work of one thread: a bucket, or a piece of an oversized one. If the slot
// carries a sum, CARRIED is set in `first`, and `count` includes that entry, which is not stored with the others.
struct alignas(8) Range {
    u32 first, count;

    INLINE bool carries() const { return first & CARRIED; }
    // Where entry `i` is stored, unless it is the carried one.
    INLINE u32 place(u32 i) const { return (first & ~CARRIED) + i - carries(); }
};

// An extra slot: piece `index` of the `count` extra pieces of `bucket`.
struct Piece {
    u32 bucket, index, count;
};
