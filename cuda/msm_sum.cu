// Bucket accumulation in XYZZ coordinates, in G1 and in G2.
#include "curve.cuh"
#include "msm.cuh"
#include "pending.cuh"

// A sum for each slot: in `affine` if that is not null, and otherwise in `xyzz`. Storing an affine sum from here takes
// an inversion, so affine sums pay off only if msm_affine.cu finishes nearly all of them.
template <class F> struct Sums {
    Xyzz<F> *xyzz;
    Affine<F> *affine;
    // Whether each affine sum is a finite point.
    u32 *filled;

    INLINE Xyzz<F> get(u32 slot) const {
        if (!affine) return xyzz[slot];
        const F z = filled[slot] ? F::one() : F::zero();
        return {affine[slot].x, affine[slot].y, z, z};
    }

    INLINE void set(u32 slot, const Xyzz<F> &sum) const {
        if (affine)
            set_affine(affine + slot, filled + slot, sum);
        else
            xyzz[slot] = sum;
    }

  private:
    // A real call, so that the kernels share its code. nvcc 12.8 compiles this function wrongly if a conditional
    // expression chooses between `sum`'s own coordinates and the result of `to_affine`.
    static __device__ __noinline__ void set_affine(Affine<F> *target, u32 *filled, Xyzz<F> sum) {
        *target = sum.to_affine();
        *filled = !sum.zz.is_zero();
    }
};

template <class F> struct Accumulate {
    Sums<F> sums;
    const Affine<F> *points;
    const u32 *entries;
    const Range *ranges;
    // The slots sorted by size, largest first, or null to take them in index order.
    const u32 *order;
    // From msm_affine.cu: the sums of the first `summed` entries of the first `ranks` slots. If `sums.affine` is not
    // null, the partial sums are in `sums.affine` instead.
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
    const bool has_partial = rank < args.ranks && !args.degenerate[rank];
    const bool starts_from_sum = args.sums.affine && (has_partial || range.carries());
    u32 done = has_partial ? min(args.summed, range.count) : 1;
    if (starts_from_sum && done == range.count) return;
    Xyzz<F> sum = args.sums.affine ? Xyzz<F>{} : args.sums.xyzz[slot];
    u32 entry = has_partial || starts_from_sum ? 0 : args.entries[range.first];
    Affine<F> point = starts_from_sum ? args.sums.affine[slot]
                      : has_partial   ? args.partials.sum(rank)
                                      : args.points[entry / 2];
    for (const u32 offset = range.place(0);; done++) {
        if (entry % 2) point.y = -point.y;
        if (done < range.count) {
            entry = args.entries[offset + done];
            prefetch_all(&args.points[entry / 2]);
        }
        sum.add(point);
        if (done == range.count) break;
        point = args.points[entry / 2];
    }
    // The sum of one point has zz = 1, and so needs no inversion.
    if (args.sums.affine && range.count == 1)
        args.sums.affine[slot] = {sum.x, sum.y};
    else
        args.sums.set(slot, sum);
}

template <class F> struct Merge {
    Sums<F> sums;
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
    Xyzz<F> sum = args.sums.get(target);
    sum.add(args.sums.get(slot + args.half));
    args.sums.set(target, sum);
}

KERNEL(accumulate_g1, Accumulate<Fp>, 128, 3) { accumulate(args); }
KERNEL(accumulate_g2, Accumulate<Fp2>, 128, 2) { accumulate(args); }
KERNEL(merge_g1, Merge<Fp>, 128, 3) { merge(args); }
KERNEL(merge_g2, Merge<Fp2>, 128, 2) { merge(args); }
