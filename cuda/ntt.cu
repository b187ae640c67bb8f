// The transforms and pointwise steps that give the quotient. backends/common/src/domain.rs has the
// mathematics.
#include "field.cuh"

constexpr u32 TILE_BITS = 10;
constexpr u32 NTT_THREADS = 256;

// One pass does `stages` stages: those on the index bits from `low_bit` up.
struct NttPass {
    Fr *data;
    const Fr *twiddles;
    u32 low_bit, stages, tile_bits;
};

// Elements in shared memory. With their halves apart, neighbouring threads use different banks.
struct Tile {
    struct alignas(16) Half {
        u32 limb[4];
    };
    Half halves[2][1 << TILE_BITS];

    INLINE Fr get(u32 i) const {
        const Half low = halves[0][i], high = halves[1][i];
        return {{low.limb[0], low.limb[1], low.limb[2], low.limb[3], high.limb[0], high.limb[1], high.limb[2],
                 high.limb[3]}};
    }

    INLINE void set(u32 i, const Fr &x) {
        halves[0][i] = {{x.limb[0], x.limb[1], x.limb[2], x.limb[3]}};
        halves[1][i] = {{x.limb[4], x.limb[5], x.limb[6], x.limb[7]}};
    }
};

// A block owns one tile: every value of the pass's index bits, for a few neighbouring columns, so
// that it reads whole sectors. Multiplying takes several times as long as moving the data, so plain
// radix-2 stages through shared memory lose little.
template <bool DOWN> INLINE void ntt_pass(const NttPass &args) {
    __shared__ Tile tile;
    const u32 size = 1 << args.tile_bits, column_bits = args.tile_bits - args.stages;
    const u32 high = blockIdx.x >> (args.low_bit - column_bits);
    const u32 first_column = blockIdx.x << column_bits & ((1 << args.low_bit) - 1);
    Fr *corner = args.data + (high << args.stages << args.low_bit | first_column);
    const auto element = [&](u32 i) -> Fr & {
        return corner[i >> column_bits << args.low_bit | (i & ((1 << column_bits) - 1))];
    };

    for (u32 i = threadIdx.x; i < size; i += NTT_THREADS) tile.set(i, element(i));
    __syncthreads();
    for (u32 step = 0; step < args.stages; step++) {
        const u32 stage = DOWN ? step : args.stages - 1 - step, bit = args.tile_bits - 1 - stage;
        for (u32 butterfly = threadIdx.x; butterfly < size / 2; butterfly += NTT_THREADS) {
            const u32 i = butterfly + (butterfly >> bit << bit), j = i + (1 << bit);
            // Twiddle 0 is 1, which the first stages have throughout.
            const u32 twiddle = (high << stage) + (butterfly >> bit);
            const Fr w = args.twiddles[twiddle], x = tile.get(i);
            Fr y = tile.get(j);
            if (DOWN && twiddle != 0) y = y * w;
            tile.set(i, x + y);
            y = x - y;
            if (!DOWN && twiddle != 0) y = y * w;
            tile.set(j, y);
        }
        __syncthreads();
    }
    for (u32 i = threadIdx.x; i < size; i += NTT_THREADS) element(i) = tile.get(i);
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
