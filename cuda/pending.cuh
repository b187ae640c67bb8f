// The affine additions that wait for their round's inversion, one for each rank.
#pragma once

#include "curve.cuh"

// An addition is its two x, the first point's y, and the difference of the y times the product of
// the denominators before it. So the second point is gathered only once. A sum with nothing more to
// add stays in X1 and Y1.
//
// Thirty-two ranks are interleaved 16 bytes at a time, so that each access of a warp is one whole run.
template <class F> struct Pending {
    enum Part { X1, Y1, X2, RISE };
    struct alignas(16) Quad {
        u32 limb[4];
    };
    static constexpr u32 QUADS = sizeof(F) / sizeof(Quad);
    Quad *quads;

    INLINE F get(u32 rank, Part part) const {
        Quad parts[QUADS];
#pragma unroll
        for (u32 i = 0; i < QUADS; i++) parts[i] = first(rank, part)[32 * i];
        F x;
        __builtin_memcpy(&x, parts, sizeof x);
        return x;
    }

    INLINE void set(u32 rank, Part part, const F &x) const {
        Quad parts[QUADS];
        __builtin_memcpy(parts, &x, sizeof x);
#pragma unroll
        for (u32 i = 0; i < QUADS; i++) first(rank, part)[32 * i] = parts[i];
    }

    INLINE Affine<F> sum(u32 rank) const { return {get(rank, X1), get(rank, Y1)}; }

  private:
    INLINE Quad *first(u32 rank, Part part) const {
        return quads + (u64(rank / 32) * 4 + part) * 32 * QUADS + rank % 32;
    }
};
