// The NTTs and pointwise steps that give the quotient. DIF takes natural order to bit-reversed order, and DIT
// is its transpose. backends/common/src/domain.rs has the mathematics.
#include "field.cuh"

constexpr u32 TILE_BITS = 10;
constexpr u32 NTT_THREADS = 1 << (TILE_BITS - 2);

// A table whose entry k is high[k >> low_bits] * low[k mod 2^low_bits].
struct SplitTable {
    const Fr *low, *high;
    u64 low_bits;

    INLINE Fr operator[](u32 k) const { return high[k >> low_bits] * low[k & ((1 << low_bits) - 1)]; }
};

// One pass does `stages` stages: those on the index bits from `low_bit` up.
struct NttPass {
    Fr *data;
    SplitTable twiddles;
    u32 low_bit, stages, tile_bits;
};

// A block's elements in shared memory. Each is stored as two 16-byte halves at a swizzled index, so that
// eight neighbouring threads have no bank conflict in any step.
struct Tile {
    struct alignas(16) Half {
        u32 limb[4];
    };
    Half halves[2][1 << TILE_BITS];

    // The swizzle. It is linear: place(a ^ b) = place(a) ^ place(b).
    static INLINE u32 place(u32 i) { return i ^ ((i >> 3 & 1) * 2) ^ ((i >> 4 & 1) * 5); }

    INLINE Fr get(u32 place) const {
        const Half low = halves[0][place], high = halves[1][place];
        return {{low.limb[0], low.limb[1], low.limb[2], low.limb[3], high.limb[0], high.limb[1], high.limb[2],
                 high.limb[3]}};
    }

    INLINE void set(u32 place, const Fr &x) {
        halves[0][place] = {{x.limb[0], x.limb[1], x.limb[2], x.limb[3]}};
        halves[1][place] = {{x.limb[4], x.limb[5], x.limb[6], x.limb[7]}};
    }
};

// The butterflies between the two halves of x[0..2 HALF), which share a twiddle.
template <bool DIF, int HALF, class Table> INLINE void butterflies(Fr *x, const Table &twiddles, u32 twiddle) {
    const auto apply_twiddle = [&] {
        // Twiddle 0 is 1, which the first stages have throughout.
        if (twiddle == 0) return;
        const Fr w = twiddles[twiddle];
#pragma unroll
        for (int k = HALF; k < 2 * HALF; k++) x[k] = x[k] * w;
    };
    if (DIF) apply_twiddle();
#pragma unroll
    for (int k = 0; k < HALF; k++) {
        const Fr sum = x[k] + x[k + HALF];
        x[k + HALF] = x[k] - x[k + HALF], x[k] = sum;
    }
    if (!DIF) apply_twiddle();
}

// A block owns one tile: every value of the pass's index bits, for a few neighbouring columns, so that it
// reads whole DRAM sectors. In each step a thread owns the four elements that differ in two of those bits,
// and does both their stages in registers (radix 4). Between steps, threads exchange elements through `tile`.
template <bool DIF, class Table> INLINE void ntt_pass(const NttPass &args, const Table &twiddles) {
    __shared__ Tile tile;
    const u32 size = 1 << args.tile_bits, column_bits = args.tile_bits - args.stages;
    const u32 group_bits = args.low_bit - column_bits, high = blockIdx.x >> group_bits;
    Fr *const tile_start =
        args.data + (high << args.low_bit << args.stages | (blockIdx.x & ((1 << group_bits) - 1)) << column_bits);
    const auto offset = [&](u32 i) { return i >> column_bits << args.low_bit | (i & ((1 << column_bits) - 1)); };

    const u32 steps = (args.stages + 1) / 2;
    for (u32 step = 0; step < steps; step++) {
        // This step does the stages on bits `top` - 1 and `top` - 2 of the index within the tile.
        const u32 top = args.tile_bits - 2 * (DIF ? step : steps - 1 - step), bit = max(top, 2u) - 2;
        const u32 first = threadIdx.x + (3 * (threadIdx.x >> bit) << bit);
        const u32 twiddle = (high << args.tile_bits | first) >> (bit + 2);
        // In a domain of two, the thread's second pair is a copy of its first.
        const auto element = [&](u32 k) -> Fr & { return tile_start[offset(first) | offset((k & (size - 1)) << bit)]; };
        const auto place = [&](u32 k) { return Tile::place(first) ^ Tile::place(k << bit); };
        const auto each = [](auto action) { action(0), action(1), action(2), action(3); };
        if (step > 0) __syncthreads();
        if (first >= size) continue;

        Fr x[4];
        if (step == 0)
            each([&](u32 k) { x[k] = element(k); });
        else
            each([&](u32 k) { x[k] = tile.get(place(k)); });
        if (DIF && top > 1) butterflies<DIF, 2>(x, twiddles, twiddle);
        if (bit >= column_bits) {
            butterflies<DIF, 1>(x, twiddles, 2 * twiddle);
            butterflies<DIF, 1>(x + 2, twiddles, 2 * twiddle + (size > 2));
        }
        if (!DIF && top > 1) butterflies<DIF, 2>(x, twiddles, twiddle);
        if (step + 1 == steps)
            each([&](u32 k) { element(k) = x[k]; });
        else
            each([&](u32 k) { tile.set(place(k), x[k]); });
    }
}

KERNEL(ntt_dif, NttPass, NTT_THREADS, 4) { ntt_pass<true>(args, args.twiddles.low); }
KERNEL(ntt_dit, NttPass, NTT_THREADS, 4) { ntt_pass<false>(args, args.twiddles.low); }
// These are for small cards, whose shared memory holds three blocks at most.
KERNEL(ntt_dif_split, NttPass, NTT_THREADS, 3) { ntt_pass<true>(args, args.twiddles); }
KERNEL(ntt_dit_split, NttPass, NTT_THREADS, 3) { ntt_pass<false>(args, args.twiddles); }

// In the pointwise kernels a thread owns one element of x, so a warp's accesses are coalesced.
struct Pointwise {
    Fr constant;
    SplitTable table;
    Fr *x;
    const Fr *y;
    u32 count;
};

KERNEL(expand_table, Pointwise, 256, 1) {
    if (const u32 k = thread_index(); k < args.count) args.x[k] = args.table[k];
}

KERNEL(move_to_coset, Pointwise, 256, 1) {
    if (const u32 k = thread_index(); k < args.count) args.x[k] = args.x[k] * (k == 0 ? args.constant : args.table[k]);
}

KERNEL(multiply, Pointwise, 256, 1) {
    if (const u32 k = thread_index(); k < args.count) args.x[k] = args.x[k] * args.y[k];
}

KERNEL(finish_quotient, Pointwise, 256, 1) {
    if (const u32 k = thread_index(); k < args.count) args.x[k] = args.x[k] * args.table[k] - args.y[k] * args.constant;
}

// Multiplies each coefficient by the element whose Montgomery form is its degree. x is in bit-reversed order.
KERNEL(differentiate, Pointwise, 256, 1) {
    if (const u32 k = thread_index(); k < args.count) args.x[k] = args.x[k] * Fr{{u32(u64(__brev(k)) * args.count >> 32)}};
}

KERNEL(scaled_sum, Pointwise, 256, 1) {
    if (const u32 k = thread_index(); k < args.count) args.x[k] = (args.x[k] + args.y[k]) * args.constant;
}
