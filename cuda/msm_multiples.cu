// Precomputes the multiples of a query's points that msm.cuh describes.
#include "curve.cuh"

template <class F> struct Doublings {
    const Affine<F> *points;
    Affine<F> *products;
    u32 count, bits;
};

// A thread owns one point, and multiplies it by 2^bits. Both curves have an odd number of points, so the product of a
// finite point is finite.
template <class F> INLINE void doublings(const Doublings<F> &args) {
    if (thread_index() >= args.count) return;
    Xyzz<F> sum = {};
    sum.add(args.points[thread_index()]);
#pragma unroll 1
    for (u32 bit = 0; bit < args.bits; bit++) sum.add(Xyzz<F>(sum));
    args.products[thread_index()] = sum.to_affine();
}

KERNEL(doublings_g1, Doublings<Fp>, 128, 3) { doublings(args); }
KERNEL(doublings_g2, Doublings<Fp2>, 128, 2) { doublings(args); }
