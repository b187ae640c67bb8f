// Affine additions that share their inversions: six products each, where an XYZZ addition takes nine.
//
// Each slot's entries are summed into an affine partial sum, one entry in each round. The slots are
// ranked by size, so those with an entry for a round are the first so many, and a round reads its
// entries and partial sums in a row. A thread owns every so many ranks, which are hundreds of
// independent additions, and inverts only the product of their denominators (Montgomery's trick).
//
// That trick walks the additions twice: forth to multiply, and back to divide. Here one launch walks
// back through one round and, at each step, forth through the next. So rounds alternate in direction,
// and the mix of arithmetic and memory traffic never changes.
#include "curve.cuh"
#include "msm.cuh"
#include "pending.cuh"

struct Transpose {
    const u32 *entries, *order;
    const Range *ranges;
    // For each size of slot, largest first: how many slots are at least that large.
    const u32 *sizes;
    u32 *rows;
    u32 slot_capacity, ranks, rounds;
};

// Copies the entries into a row for each round. A thread owns one rank.
KERNEL(transpose, Transpose, 256, 1) {
    if (thread_index() >= args.ranks) return;
    const Range range = args.ranges[args.order[thread_index()]];
    for (u32 round = 0, row = 0; round < min(range.count, args.rounds); round++) {
        args.rows[row + thread_index()] = args.entries[range.first + round];
        row += min(args.sizes[args.slot_capacity - round - 1], args.ranks);
    }
}

template <class F> struct Round {
    Pending<F> pending;
    // For each thread, the product of its denominators.
    F *products;
    // Marks a rank that met a point equal or opposite to its sum. `accumulate` does those again.
    u32 *spoiled;
    // Where point 0 would be. Of a query that streams, only the points of the entries are there.
    const Affine<F> *points;
    const u32 *row, *next_row;
    u32 count, next_count, threads, number;
};

template <class F> INLINE void add_affine(const Round<F> &args) {
    using P = Pending<F>;
    const u32 thread = thread_index();
    if (thread >= min(args.threads, args.count)) return;
    const u32 steps = (args.count - thread + args.threads - 1) / args.threads;
    const u32 stride = args.number % 2 ? -args.threads : args.threads;
    u32 rank = args.number % 2 ? thread + (steps - 1) * args.threads : thread;

    F reciprocal = args.number > 0 ? inverse(args.products[thread]) : F::zero(), product = F::one();
    for (u32 step = 0; step < steps; step++, rank += stride) {
        const bool goes_on = rank < args.next_count;
        // A rank that has ended reads some point that is there, since a conditional gather is 5% slower.
        const u32 entry = *(goes_on ? args.next_row + rank : args.row);
        // In G1 the gather hides behind a product. G2 has no registers for that, and prefetching loses.
        constexpr bool EARLY = sizeof(F) == sizeof(Fp);
        Affine<F> sum, point;
        if (args.number > 0) {
            const F x1 = args.pending.get(rank, P::X1), x2 = args.pending.get(rank, P::X2);
            const F y1 = args.pending.get(rank, P::Y1), slope = args.pending.get(rank, P::RISE) * reciprocal;
            F run = x2 - x1;
            if (run.is_zero()) run = F::one();
            reciprocal = reciprocal * run;
            sum.x = slope.square() - x1 - x2;
            if (EARLY) point = args.points[entry / 2];
            sum.y = slope * (x1 - sum.x) - y1;
        } else {
            sum = args.points[args.row[rank] / 2];
            if (args.row[rank] % 2) sum.y = -sum.y;
            if (EARLY) point = args.points[entry / 2];
        }
        args.pending.set(rank, P::X1, sum.x);
        args.pending.set(rank, P::Y1, sum.y);
        if (!goes_on) continue;

        if (!EARLY) point = args.points[entry / 2];
        if (entry % 2) point.y = -point.y;
        F run = point.x - sum.x;
        if (run.is_zero()) run = F::one(), args.spoiled[rank] = 1;
        args.pending.set(rank, P::X2, point.x);
        args.pending.set(rank, P::RISE, product * (point.y - sum.y));
        product = product * run;
    }
    args.products[thread] = product;
}

KERNEL(add_affine_g1, Round<Fp>, 128, 4) { add_affine(args); }
KERNEL(add_affine_g2, Round<Fp2>, 128, 2) { add_affine(args); }
