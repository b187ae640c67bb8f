// Multiples of a generator G, for development keys.
#include "curve.cuh"

template <class F> struct FixedBase {
    // Entry (w << width) + d is d 2^(w width) G.
    const Affine<F> *table;
    const Fr *scalars;
    Affine<F> *products;
    u32 count, width;
};

// A thread owns one scalar, since the products are independent. Each does its own inversion: batching them
// would gain nothing, as the keys are already made faster than a disk can store them.
template <class F> INLINE void fixed_base(const FixedBase<F> &args) {
    if (thread_index() >= args.count) return;
    Xyzz<F> sum = {};
    Fr rest = args.scalars[thread_index()].to_integer();
    for (u32 window = 0; !rest.is_zero(); window++)
        if (const u32 digit = rest.take_bits(args.width)) sum.add(args.table[(window << args.width) + digit]);
    args.products[thread_index()] = sum.to_affine();
}

KERNEL(fixed_base_g1, FixedBase<Fp>, 128, 3) { fixed_base(args); }
KERNEL(fixed_base_g2, FixedBase<Fp2>, 128, 2) { fixed_base(args); }
