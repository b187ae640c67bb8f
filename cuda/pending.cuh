// The affine additions that wait for their round's inversion, one for each rank.
#pragma once

#include "curve.cuh"

// A field element whose quads are stored STRIDE quads apart. The quads of neighbouring threads' elements fill the gaps,
// so that a warp's accesses are coalesced.
template <class F, u32 STRIDE> struct Strided {
    static constexpr u32 QUADS = sizeof(F) / sizeof(Quad);
    Quad *first;

    INLINE F get() const {
        Quad parts[QUADS];
#pragma unroll
        for (u32 i = 0; i < QUADS; i++) parts[i] = first[STRIDE * i];
        F x;
        __builtin_memcpy(&x, parts, sizeof x);
        return x;
    }

    INLINE void set(const F &x) const {
        Quad parts[QUADS];
        __builtin_memcpy(parts, &x, sizeof x);
#pragma unroll
        for (u32 i = 0; i < QUADS; i++) first[STRIDE * i] = parts[i];
    }

    // Starts to fill this element, in shared memory, from one in global memory.
    template <u32 OTHER> INLINE void fetch(Strided<F, OTHER> source) const {
#pragma unroll
        for (u32 i = 0; i < QUADS; i++) start_copy(first[STRIDE * i], source.first[OTHER * i]);
    }

    INLINE void fetch(const F &source) const {
        fetch(Strided<F, 1>{reinterpret_cast<Quad *>(const_cast<F *>(&source))});
    }
};

// The parts of a pending addition. X1 and Y1 are the first point, and DX is the denominator x2 - x1. DY is y2 - y1
// times the product of the earlier denominators. With DX and DY stored, the second point is read only once. A finished
// sum stays in X1 and Y1. X2 and Y2 are the next addition's second point, and exist only in shared memory.
enum Part { X1, Y1, DX, DY, X2, Y2 };

// The first four parts of every rank, with thirty-two ranks interleaved.
template <class F> struct Pending {
    Quad *quads;

    INLINE Strided<F, 32> operator()(u32 rank, Part part) const {
        return {quads + (u64(rank / 32) * 4 + part) * 32 * Strided<F, 32>::QUADS + rank % 32};
    }

    INLINE Affine<F> sum(u32 rank) const { return {(*this)(rank, X1).get(), (*this)(rank, Y1).get()}; }
};
