// Batched affine bucket accumulation. With the inversion shared, an addition takes six field multiplications,
// where one in XYZZ coordinates takes nine.
//
// Each slot's entries are summed into an affine partial sum, one entry in each round. A slot's rank is its
// index when the slots are sorted by size, largest first. So the slots that still have an entry in a round
// are a prefix of the ranks, and a warp's accesses are coalesced. Thread t owns the ranks t, t + threads, t +
// 2 threads and so on: hundreds of independent additions, for which it inverts only the product of the
// denominators (Montgomery's batch inversion).
//
// Batch inversion takes a forward pass that multiplies the denominators, and a backward pass that recovers
// each inverse. One launch fuses the backward pass of one round with the forward pass of the next. So rounds
// alternate in direction, and every launch has the same mix of arithmetic and memory traffic.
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

// Copies the entries into one row for each round. A thread owns one rank, so a warp's stores are coalesced.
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
    // Set for a rank that met a point equal or opposite to its sum, for which the affine formula would divide
    // by zero. `accumulate` discards that partial sum and adds the slot's entries itself.
    u32 *degenerate;
    // The address that point 0 would have. If the query streams, only the current slab is valid memory.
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
        const bool has_next = rank < args.next_count;
        // A rank with no more entries reads an arbitrary valid point: a conditional gather is 5% slower.
        const u32 entry = *(has_next ? args.next_row + rank : args.row);
        // In G1 the point is loaded early, so that a multiplication hides the latency. G2 has too few
        // registers for that, and a prefetch makes it slower.
        constexpr bool GATHER_EARLY = sizeof(F) == sizeof(Fp);
        Affine<F> sum, point;
        if (args.number > 0) {
            const SharedFactor<F> factor(reciprocal);
            const F slope = factor * args.pending.get(rank, P::DY), dx = args.pending.get(rank, P::DX);
            reciprocal = factor * dx;
            const F x1 = args.pending.get(rank, P::X1), y1 = args.pending.get(rank, P::Y1);
            sum.x = slope.square() - dx - x1 - x1;
            if (GATHER_EARLY) point = args.points[entry / 2];
            sum.y = slope * (x1 - sum.x) - y1;
        } else {
            sum = args.points[args.row[rank] / 2];
            if (args.row[rank] % 2) sum.y = -sum.y;
            if (GATHER_EARLY) point = args.points[entry / 2];
        }
        args.pending.set(rank, P::X1, sum.x);
        args.pending.set(rank, P::Y1, sum.y);
        if (!has_next) continue;

        if (!GATHER_EARLY) point = args.points[entry / 2];
        if (entry % 2) point.y = -point.y;
        F dx = point.x - sum.x;
        if (dx.is_zero()) dx = F::one(), args.degenerate[rank] = 1;
        args.pending.set(rank, P::DX, dx);
        const F dy = point.y - sum.y;
        const SharedFactor<F> factor(product);
        args.pending.set(rank, P::DY, factor * dy);
        product = factor * dx;
    }
    args.products[thread] = product;
}

KERNEL(add_affine_g1, Round<Fp>, 128, 4) { add_affine(args); }
KERNEL(add_affine_g2, Round<Fp2>, 128, 2) { add_affine(args); }
