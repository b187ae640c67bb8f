// The transforms and pointwise steps that give the quotient. backends/common/src/domain.rs has the
// mathematics.
#include "field.cuh"

constexpr u32 TILE_BITS = 10;
constexpr u32 NTT_THREADS = 1 << (TILE_BITS - 2);

// One pass does `stages` stages: those on the index bits from `low_bit` up.
struct NttPass {
    Fr *data;
    const Fr *twiddles;
    u32 low_bit, stages, tile_bits;
};

// Elements in shared memory. Their halves lie apart, and the places are shuffled so that eight
// neighbouring threads use different banks in every step.
struct Tile {
    struct alignas(16) Half {
        u32 limb[4];
    };
    Half halves[2][1 << TILE_BITS];

    static INLINE u32 place(u32 i) { return i ^ ((i >> 3 & 1) * 2) ^ ((i >> 4 & 1) * 5); }

    INLINE Fr get(u32 i) const {
        const Half low = halves[0][place(i)], high = halves[1][place(i)];
        return {{low.limb[0], low.limb[1], low.limb[2], low.limb[3], high.limb[0], high.limb[1], high.limb[2],
                 high.limb[3]}};
    }

    INLINE void set(u32 i, const Fr &x) {
        halves[0][place(i)] = {{x.limb[0], x.limb[1], x.limb[2], x.limb[3]}};
        halves[1][place(i)] = {{x.limb[4], x.limb[5], x.limb[6], x.limb[7]}};
    }
};

// Twiddle 0 is 1, which the first stages have throughout.
template <bool DOWN> INLINE void butterfly(Fr &x, Fr &y, const Fr *twiddles, u32 twiddle) {
    const Fr w = twiddles[twiddle];
    if (DOWN && twiddle != 0) y = y * w;
    const Fr sum = x + y;
    y = x - y, x = sum;
    if (!DOWN && twiddle != 0) y = y * w;
}

// A block owns one tile: every value of the pass's index bits, for a few neighbouring columns, so
// that it reads whole sectors. In a step a thread owns the four elements that differ in two of those
// bits, and does both their stages in registers. Between steps the threads trade through `tile`.
template <bool DOWN> INLINE void ntt_pass(const NttPass &args) {
    __shared__ Tile tile;
    const u32 size = 1 << args.tile_bits, column_bits = args.tile_bits - args.stages;
    const u32 high = blockIdx.x >> (args.low_bit - column_bits);
    const u32 first_column = blockIdx.x << column_bits & ((1 << args.low_bit) - 1);
    Fr *corner = args.data + (high << args.stages << args.low_bit | first_column);
    const auto element = [&](u32 i) -> Fr & {
        return corner[i >> column_bits << args.low_bit | (i & ((1 << column_bits) - 1))];
    };

    const u32 steps = (args.stages + 1) / 2;
    for (u32 step = 0; step < steps; step++) {
        // The stages on the bits below `top` are left for this step and those under it.
        const u32 top = args.tile_bits - 2 * (DOWN ? step : steps - 1 - step), bit = max(top, 2u) - 2;
        const auto index = [&](u32 k) { return threadIdx.x + ((3 * (threadIdx.x >> bit) + k) << bit); };
        Fr x[4] = {};
        const auto stage = [&](u32 upper, u32 k) {
            const u32 other = k + (1 << upper), own_bit = bit + upper;
            if (own_bit < top && own_bit >= column_bits && index(other) < size)
                butterfly<DOWN>(x[k], x[other], args.twiddles, (high << args.tile_bits | index(k)) >> (own_bit + 1));
        };

        if (step > 0) __syncthreads();
#pragma unroll
        for (u32 k = 0; k < 4; k++) {
            if (step > 0)
                x[k] = tile.get(index(k));
            else if (index(k) < size)
                x[k] = element(index(k));
        }
        if (DOWN) stage(1, 0), stage(1, 1);
        stage(0, 0), stage(0, 2);
        if (!DOWN) stage(1, 0), stage(1, 1);
#pragma unroll
        for (u32 k = 0; k < 4; k++) {
            if (step + 1 < steps)
                tile.set(index(k), x[k]);
            else if (index(k) < size)
                element(index(k)) = x[k];
        }
    }
}

KERNEL(ntt_down, NttPass, NTT_THREADS, 4) { ntt_pass<true>(args); }
KERNEL(ntt_up, NttPass, NTT_THREADS, 4) { ntt_pass<false>(args); }

// A table whose entry k is high[k >> low_bits] * low[k mod 2^low_bits].
struct SplitTable {
    const Fr *low, *high;
    u64 low_bits;

    INLINE Fr operator[](u32 k) const { return high[k >> low_bits] * low[k & ((1 << low_bits) - 1)]; }
};

// In the pointwise kernels a thread owns one element of x.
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
