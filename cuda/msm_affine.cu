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
    Affine<F> *partials;
    // For each rank, the product of the denominators before it; for each thread, that of all of its own.
    F *prefixes, *products;
    // Marks a rank that met a point equal or opposite to its sum. `accumulate` does those again.
    u32 *spoiled;
    const Affine<F> *points;
    const u32 *row, *next_row;
    u32 count, next_count, threads, number;
};

template <class F, bool PREFETCH> INLINE void add_affine(const Round<F> &args) {
    const u32 thread = thread_index();
    if (thread >= min(args.threads, args.count)) return;
    const u32 steps = (args.count - thread + args.threads - 1) / args.threads;
    const u32 stride = args.number % 2 ? -args.threads : args.threads;
    u32 rank = args.number % 2 ? thread + (steps - 1) * args.threads : thread;

    F reciprocal = args.number > 0 ? inverse(args.products[thread]) : F::zero(), product = F::one();
    u32 entry = args.row[rank], next_entry = rank < args.next_count ? args.next_row[rank] : 0;
    for (u32 step = 1; step <= steps; step++, rank += stride) {
        Affine<F> point = args.points[entry / 2];
        const bool subtract = entry % 2;
        const F *next_x = &args.points[next_entry / 2].x;
        if (PREFETCH && rank < args.next_count) prefetch_all(next_x);
        if (step < steps) {
            entry = args.row[rank + stride];
            next_entry = rank + stride < args.next_count ? args.next_row[rank + stride] : 0;
        }
        if (subtract) point.y = -point.y;

        if (args.number > 0) {
            const Affine<F> sum = args.partials[rank];
            F run = point.x - sum.x;
            if (run.is_zero()) run = F::one();
            const F slope = args.prefixes[rank] * reciprocal * (point.y - sum.y);
            if (PREFETCH && step < steps) prefetch_all(&args.points[entry / 2]);
            reciprocal = reciprocal * run;
            point.x = slope.square() - sum.x - point.x;
            point.y = slope * (sum.x - point.x) - sum.y;
        }
        args.partials[rank] = point;

        if (rank < args.next_count) {
            F run = *next_x - point.x;
            if (run.is_zero()) run = F::one(), args.spoiled[rank] = 1;
            args.prefixes[rank] = product;
            product = product * run;
        }
    }
    args.products[thread] = product;
}

KERNEL(add_affine_g1, Round<Fp>, 128, 3) { add_affine<Fp, true>(args); }
KERNEL(add_affine_g1_v1, Round<Fp>, 128, 3) { add_affine<Fp, false>(args); }
KERNEL(add_affine_g1_v2, Round<Fp>, 128, 4) { add_affine<Fp, true>(args); }
KERNEL(add_affine_g1_v3, Round<Fp>, 128, 4) { add_affine<Fp, false>(args); }
KERNEL(add_affine_g2, Round<Fp2>, 128, 2) { add_affine<Fp2, false>(args); }
