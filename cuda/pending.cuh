// The affine additions that wait for their round's inversion, one for each rank.
#pragma once

#include "curve.cuh"

// A pending addition stores x1, y1, its denominator x2 - x1, and in DY the difference y2 - y1 times the product
// of the earlier denominators. So the second point is gathered only once. A finished sum stays in X1 and Y1.
//
// Thirty-two ranks are interleaved 16 bytes at a time, so that a warp's accesses are fully coalesced.
template <class F> struct Pending {
    enum Part { X1, Y1, DX, DY };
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
