// Bucket reduction, in G1 and in G2.
#include "curve.cuh"
#include "msm.cuh"

struct Fold {
    const u32 *filled;
    u32 *entries;
    Range *ranges;
    Windows windows;
    u32 fold_bits;
};

// The first step in reducing buckets that are in affine coordinates. It lists them as the points of a smaller MSM, so
// that most of the reduction's additions can be batched affine ones.
//
// Each window becomes two windows that are `fold_bits` narrower. A bucket of the first sums the buckets whose indices
// differ only in their top `fold_bits` bits, so that window gives the sums for the low bits. The second folds the
// bottom bits, and gives the sums for the top bits. A row of the grid owns one new window, and a thread one new bucket.
KERNEL(fold_buckets, Fold, 256, 1) {
    const u32 window = blockIdx.y / 2, folds_bottom = blockIdx.y % 2, index = thread_index();
    const u32 old_first = args.windows.first_bucket(window), size = args.windows.buckets(window) >> args.fold_bits;
    if (index >= size) return;
    const u32 slot = 2 * (old_first >> args.fold_bits) + folds_bottom * size + index;
    Range range = {slot << args.fold_bits, 0};
    for (u32 i = 0; i < 1u << args.fold_bits; i++) {
        const u32 bucket = old_first + (folds_bottom ? index << args.fold_bits | i : i * size + index);
        if (args.filled[bucket]) args.entries[range.place(range.count++)] = 2 * bucket;
    }
    args.ranges[slot] = range;
}

template <class F> struct Reduce {
    Xyzz<F> *sums;
    Windows windows;
    u32 half_bits, last_bits, weighted;
};

// Bucket reduction. For each bit, it finds the sum of the buckets whose index has that bit set. That takes
// two additions a bucket, like the usual running sum, but they are parallel.
//
// Each level adds the upper half of an array to its lower half. The upper half is unchanged and holds just
// the buckets with the top bit set, so later levels reduce it in place as an array of its own. In the end,
// index 2^b holds the sum for bit b, and index 0 the sum of all. A row of the grid owns one window, and a
// thread one addition, since the additions of a level are independent.
//
// A launch does the levels from `half_bits` down to `last_bits`. It can do several if each array's threads are in one
// block. Then the idle threads of array 0 take over the arrays that split off.
template <class F> INLINE void reduce(const Reduce<F> &args) {
    const u32 buckets = args.windows.buckets(blockIdx.y), first_half = 1 << args.half_bits;
    const u32 array = thread_index() >> args.half_bits, lane = thread_index() % first_half;
    Xyzz<F> *const sums = args.sums + args.windows.first_bucket(blockIdx.y);
    for (u32 bits = args.half_bits;; bits--) {
        // Only the first group of `half` lanes is still needed for the array itself.
        const u32 half = 1 << bits, group = lane >> bits;
        u32 start = 0;
        bool has_work;
        if (array > 0) {
            start = buckets >> min(array, 31u);
            has_work = args.weighted && group == 0 && start >= 2 * first_half;
        } else if (group > 0) {
            // Group g takes the array that split off from array 0 at this launch's level g.
            start = 2 * first_half >> min(group, 31u);
            has_work = args.weighted && start >= 2 * half && start < buckets;
        } else {
            has_work = 2 * half <= buckets;
        }
        if (has_work) {
            Xyzz<F> *const low = sums + start + lane % half;
            Xyzz<F> sum = *low;
            sum.add(low[half]);
            *low = sum;
        }
        if (bits == args.last_bits) break;
        __syncthreads();
    }
}

template <class F> struct Gather {
    const Xyzz<F> *sums;
    Xyzz<F> *results;
    Windows windows;
};

// Packs the reduced sums, one for each bit of a scalar, so that a single download gets them all. A window's top bit has
// no sum of its own, so its position holds the sum of all the window's buckets. A block owns one window, and a thread
// owns one bit.
template <class F> INLINE void gather(const Gather<F> &args) {
    const u32 window = blockIdx.x, bit = threadIdx.x, bits = args.windows.bits(window);
    if (bit < bits)
        args.results[args.windows.first_bit(window) + bit] =
            args.sums[args.windows.first_bucket(window) + (bit + 1 < bits ? 1 << bit : 0)];
}

KERNEL(reduce_g1, Reduce<Fp>, 128, 3) { reduce(args); }
KERNEL(reduce_g2, Reduce<Fp2>, 128, 2) { reduce(args); }
KERNEL(gather_g1, Gather<Fp>, 32, 1) { gather(args); }
KERNEL(gather_g2, Gather<Fp2>, 32, 1) { gather(args); }
