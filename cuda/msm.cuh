// What the stages of a multi-scalar multiplication share.
//
// Scalars are cut into signed digits (msm_digits.cu), which are sorted by bucket (msm_sort.cu).
// Points are then added into the buckets, and the buckets are folded together (msm_sum.cu).
#pragma once

#include "kernel.cuh"

// 255 bits in `count` windows. The first `wider` have one bit more than `narrow_bits`, so that no
// window is short and crowds into a few buckets. The buckets of all windows are numbered in a row.
struct Windows {
    u32 count, narrow_bits, wider;

    INLINE u32 bits(u32 window) const { return narrow_bits + (window < wider); }
    INLINE u32 first_bit(u32 window) const { return window * narrow_bits + min(window, wider); }
    INLINE u32 buckets(u32 window) const { return 1 << (bits(window) - 1); }
    INLINE u32 first_bucket(u32 window) const { return (window + min(window, wider)) << (narrow_bits - 1); }
};

// A digit is twice its bucket, and an entry twice its point's index. Either is odd to subtract.
constexpr u32 ZERO_DIGIT = ~0u;

// The entries that one thread adds up. A slot is a bucket, or a piece of a crowded one.
struct alignas(8) Range {
    u32 first, count;
};

// Which of how many extra pieces of a crowded bucket a slot is. Unused slots have no `count`.
struct Piece {
    u32 bucket, index, count;
};
