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

constexpr u32 TRANSPOSE_THREADS = 256, TRANSPOSE_ROUNDS = 16;

// Copies the entries into one row for each round, by way of shared memory. Neighbouring threads read consecutive
// entries of one slot, and write the entries of neighbouring ranks, so that both reads and writes are coalesced.
KERNEL(transpose, Transpose, TRANSPOSE_THREADS, 1) {
    __shared__ u32 tile[TRANSPOSE_ROUNDS][TRANSPOSE_THREADS + 2];
    __shared__ Range ranges[TRANSPOSE_THREADS];
    const u32 own_slot = thread_index() < args.ranks ? args.order[thread_index()] : 0;
    Range range = thread_index() < args.ranks ? args.ranges[own_slot] : Range{};
    range.count = min(range.count, args.rounds);
    ranges[threadIdx.x] = range;
    __syncthreads();
    for (u32 first = 0, place = thread_index(); first < ranges[0].count; first += TRANSPOSE_ROUNDS) {
        const u32 round = threadIdx.x % TRANSPOSE_ROUNDS;
#pragma unroll
        for (u32 i = 0; i < TRANSPOSE_THREADS; i += TRANSPOSE_THREADS / TRANSPOSE_ROUNDS) {
            const u32 slot = i + threadIdx.x / TRANSPOSE_ROUNDS;
            if (first + round < ranges[slot].count && first + round >= ranges[slot].carries())
                start_copy(tile[round][slot], args.entries[ranges[slot].place(first + round)]);
        }
        if (first == 0 && range.carries()) tile[0][threadIdx.x] = CARRIED | 2 * own_slot;
        finish_copies();
        __syncthreads();
        for (u32 i = first; i < min(first + TRANSPOSE_ROUNDS, range.count); i++) {
            args.rows[place] = tile[i - first][threadIdx.x];
            place += min(args.sizes[args.slot_capacity - i - 1], args.ranks);
        }
        __syncthreads();
    }
}

template <class F> struct Round {
    Pending<F> pending;
    // For each thread, the product of its denominators, which `invert` inverts between the rounds.
    F *products;
    // Set for a rank that met a point equal or opposite to its sum, for which the affine formula would divide
    // by zero. `accumulate` discards that partial sum and adds the slot's entries itself.
    u32 *degenerate;
    // The address that point 0 would have. If the query streams, only the current slab is valid memory.
    const Affine<F> *points;
    // Null unless the buckets are in affine coordinates. A slot's last round stores its sum here, or else leaves the
    // sum in `pending`.
    Affine<F> *sums;
    const u32 *order, *row, *next_row;
    u32 count, next_count, threads, number;
};

// Runs one round. Each step's operands are copied to shared memory during the previous step. Registers have no room for
// them, so they would otherwise be loaded just before their use, and stall the warp.
template <class F, u32 THREADS> INLINE void add_affine(const Round<F> &args) {
    __shared__ Quad stage[Y2 + 1][Strided<F, THREADS>::QUADS][THREADS];
    const auto staged = [&](Part part) { return Strided<F, THREADS>{&stage[part][0][threadIdx.x]}; };
    const u32 thread = thread_index();
    if (thread >= min(args.threads, args.count)) return;
    const u32 steps = (args.count - thread + args.threads - 1) / args.threads;
    const u32 stride = args.number % 2 ? -args.threads : args.threads;
    u32 rank = args.number % 2 ? thread + (steps - 1) * args.threads : thread;

    const auto next_entry = [&](u32 rank) { return rank < args.next_count ? args.next_row[rank] : 0; };
    const auto fetch = [&](u32 rank, u32 entry) {
        if (args.number > 0) {
#pragma unroll
            for (u32 part = X1; part <= DY; part++) staged(Part(part)).fetch(args.pending(rank, Part(part)));
        } else {
            const u32 first = args.row[rank];
            const Affine<F> &point = (first & CARRIED ? args.sums : args.points)[(first & ~CARRIED) / 2];
            staged(X1).fetch(point.x);
            staged(Y1).fetch(point.y);
        }
        if (rank >= args.next_count) return;
        staged(X2).fetch(args.points[entry / 2].x);
        staged(Y2).fetch(args.points[entry / 2].y);
    };

    u32 entry = next_entry(rank);
    fetch(rank, entry);
    F reciprocal = args.number > 0 ? args.products[thread] : F::zero(), product = F::one();
    for (u32 step = 0; step < steps; step++, rank += stride) {
        const bool negates = entry % 2;
        entry = next_entry(rank + stride);
        finish_copies();
        Affine<F> sum;
        if (args.number > 0) {
            const SharedFactor<F> factor(reciprocal);
            const F slope = factor.loose_product(staged(DY).get()), dx = staged(DX).get();
            reciprocal = factor.loose_product(dx);
            const F x1 = staged(X1).get();
            sum.x = slope.square() - dx - x1 - x1;
            sum.y = slope * (x1 - sum.x) - staged(Y1).get();
        } else {
            sum = {staged(X1).get(), staged(Y1).get()};
            if (args.row[rank] % 2) sum.y = -sum.y;
        }
        if (rank < args.next_count || !args.sums) {
            args.pending(rank, X1).set(sum.x);
            args.pending(rank, Y1).set(sum.y);
        } else if (!args.degenerate[rank]) {
            args.sums[args.order[rank]] = sum;
        }
        F dx = staged(X2).get() - sum.x, y2 = staged(Y2).get();
        if (step + 1 < steps) fetch(rank + stride, entry);
        if (rank >= args.next_count) continue;

        if (negates) y2 = -y2;
        if (dx.is_zero()) dx = F::one(), args.degenerate[rank] = 1;
        args.pending(rank, DX).set(dx);
        const SharedFactor<F> factor(product);
        args.pending(rank, DY).set(factor.loose_product(y2 - sum.y));
        product = factor.loose_product(dx);
    }
    args.products[thread] = product;
}

template <class F> struct Invert {
    F *products;
    u32 count;
};

constexpr u32 INVERTED_TOGETHER = 4;

// Each thread inverts the products of INVERTED_TOGETHER threads of `add_affine`, with one inversion. That leaves about
// one warp for each warp scheduler, so sharing an inversion more widely would save nothing.
template <class F> INLINE void invert(const Invert<F> &args) {
    const u32 first = thread_index() * INVERTED_TOGETHER;
    if (first >= args.count) return;
    F *const products = args.products + first, before[INVERTED_TOGETHER], product = F::one();
    const u32 count = min(args.count - first, INVERTED_TOGETHER);
#pragma unroll 1
    for (u32 i = 0; i < count; i++) before[i] = product, product = product * products[i];
    F reciprocal = inverse(product);
#pragma unroll 1
    for (u32 i = count; i-- > 0;) {
        const F own = products[i];
        products[i] = reciprocal * before[i], reciprocal = reciprocal * own;
    }
}

KERNEL(invert_g1, Invert<Fp>, 128, 1) { invert(args); }
KERNEL(invert_g2, Invert<Fp2>, 128, 1) { invert(args); }

KERNEL(add_affine_g1, Round<Fp>, 128, 4) { add_affine<Fp, 128>(args); }
KERNEL(add_affine_g2, Round<Fp2>, 64, 4) { add_affine<Fp2, 64>(args); }
