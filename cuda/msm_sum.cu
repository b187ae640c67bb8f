// Bucket accumulation and bucket reduction, in G1 and in G2.
#include "curve.cuh"
#include "msm.cuh"
#include "pending.cuh"

template <class F> struct Accumulate {
    Xyzz<F> *sums;
    const Affine<F> *points;
    const u32 *entries;
    const Range *ranges;
    // The slots sorted by size, largest first, or null to take them in index order.
    const u32 *order;
    // From msm_affine.cu: the sums of the first `summed` entries of the first `ranks` slots.
    Pending<F> partials;
    const u32 *degenerate;
    u32 slots, ranks, summed;
};

// A thread owns one slot, so its sum stays in registers and needs no atomics. It adds the slot's entries to
// the sum from earlier chunks. The kernel is bound by the integer multiplier's throughput.
template <class F> INLINE void accumulate(const Accumulate<F> &args) {
    const u32 rank = thread_index();
    if (rank >= args.slots) return;
    const u32 slot = args.order ? args.order[rank] : rank;
    const Range range = args.ranges[slot];
    if (range.count == 0) return;
    Xyzz<F> sum = args.sums[slot];
    const bool has_partial = rank < args.ranks && !args.degenerate[rank];
    u32 entry = has_partial ? 0 : args.entries[range.first];
    Affine<F> point = has_partial ? args.partials.sum(rank) : args.points[entry / 2];
    for (u32 done = has_partial ? min(args.summed, range.count) : 1;; done++) {
        if (entry % 2) point.y = -point.y;
        if (done < range.count) {
            entry = args.entries[range.first + done];
            prefetch_all(&args.points[entry / 2]);
        }
        sum.add(point);
        if (done == range.count) break;
        point = args.points[entry / 2];
    }
    args.sums[slot] = sum;
}

template <class F> struct Merge {
    Xyzz<F> *sums;
    const Piece *pieces;
    u32 buckets, count, half;
};

// Sums the pieces of each oversized bucket as a binary tree, one level in each launch. A thread owns one
// piece, and adds piece `index + half` to it. The last launch, with `half` = 0, adds piece 0 to the bucket.
template <class F> INLINE void merge(const Merge<F> &args) {
    if (thread_index() >= args.count) return;
    const Piece piece = args.pieces[thread_index()];
    if (piece.index >= max(args.half, 1u) || piece.index + args.half >= piece.count) return;
    const u32 slot = args.buckets + thread_index(), target = args.half == 0 ? piece.bucket : slot;
    Xyzz<F> sum = args.sums[target];
    sum.add(args.sums[slot + args.half]);
    args.sums[target] = sum;
}

template <class F> struct Reduce {
    Xyzz<F> *sums;
    Windows windows;
    u32 half_bits, weighted;
};

// Bucket reduction. For each bit, it finds the sum of the buckets whose index has that bit set. That takes
// two additions a bucket, like the usual running sum, but they are parallel.
//
// Each launch adds the upper half of an array to its lower half. The upper half is unchanged and holds just
// the buckets with the top bit set, so later launches reduce it in place as an array of its own. In the end,
// index 2^b holds the sum for bit b, and index 0 the sum of all. A row of the grid owns one window, and a
// thread one addition, since the additions of a launch are independent.
template <class F> INLINE void reduce(const Reduce<F> &args) {
    const u32 buckets = args.windows.buckets(blockIdx.y), half = 1 << args.half_bits;
    const u32 array = thread_index() >> args.half_bits;
    if (array > 31 || buckets >> array < 2 * half || (array > 0 && !args.weighted)) return;
    Xyzz<F> *low =
        args.sums + args.windows.first_bucket(blockIdx.y) + (array == 0 ? 0 : buckets >> array) + thread_index() % half;
    Xyzz<F> sum = *low;
    sum.add(low[half]);
    *low = sum;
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

KERNEL(accumulate_g1, Accumulate<Fp>, 128, 3) { accumulate(args); }
KERNEL(accumulate_g2, Accumulate<Fp2>, 128, 2) { accumulate(args); }
KERNEL(merge_g1, Merge<Fp>, 128, 3) { merge(args); }
KERNEL(merge_g2, Merge<Fp2>, 128, 2) { merge(args); }
KERNEL(reduce_g1, Reduce<Fp>, 128, 3) { reduce(args); }
KERNEL(reduce_g2, Reduce<Fp2>, 128, 2) { reduce(args); }
KERNEL(gather_g1, Gather<Fp>, 32, 1) { gather(args); }
KERNEL(gather_g2, Gather<Fp2>, 32, 1) { gather(args); }
