// The NTT's passes on the integer multiplier.
#include "ntt.cuh"

// A block's elements in shared memory. Each is stored as two 16-byte halves at a swizzled index, so that
// eight neighbouring threads have no bank conflict in any step.
struct Tile {
    Quad halves[2][1 << TILE_BITS];

    // The swizzle. It is linear: place(a ^ b) = place(a) ^ place(b).
    static INLINE u32 place(u32 i) { return i ^ ((i >> 3 & 1) * 2) ^ ((i >> 4 & 1) * 5); }

    // place(1 << bit), in fewer instructions.
    static INLINE u32 place_of_bit(u32 bit) { return 1 << bit ^ (u64(0x52000) >> 4 * bit & 7); }

    INLINE Fr get(u32 place) const { return Fr::from(halves[0][place], halves[1][place]); }

    INLINE void set(u32 place, const Fr &x) {
        halves[0][place] = {{x.limb[0], x.limb[1], x.limb[2], x.limb[3]}};
        halves[1][place] = {{x.limb[4], x.limb[5], x.limb[6], x.limb[7]}};
    }
};

// A block owns one tile. The tile has every combination of the pass's index bits, for a few neighbouring columns, so
// that the block reads whole DRAM sectors. In each step a thread owns the four elements that differ in two of those
// bits, and does the stages on both bits in registers (radix 4). Between steps, threads exchange elements through
// `tile`.
template <bool DIF, bool STORED> INLINE void ntt_pass(const NttPass &args) {
    __shared__ Tile tile;
    __shared__ TileFactors factors;
    const u32 size = 1 << args.tile_bits, column_bits = args.tile_bits - args.stages;
    const u32 group_bits = args.low_bit - column_bits, high = blockIdx.x >> group_bits;
    const u32 start = high << args.low_bit << args.stages | (blockIdx.x & ((1 << group_bits) - 1)) << column_bits;
    const auto offset = [&](u32 i) { return i >> column_bits << args.low_bit | (i & ((1 << column_bits) - 1)); };

    if (STORED) factors.fetch(args, high);
    const u32 steps = (args.stages + 1) / 2;
    for (u32 step = 0; step < steps; step++) {
        // This step does the stages on bits `top` - 1 and `top` - 2 of the index within the tile.
        const u32 top = args.tile_bits - 2 * (DIF ? step : steps - 1 - step), bit = max(top, 2u) - 2;
        const u32 first = threadIdx.x + (3 * (threadIdx.x >> bit) << bit);
        const u32 twiddle = (high << args.tile_bits | first) >> (bit + 2);
        // In a domain of two, the thread's second pair is a copy of its first.
        const auto index = [&](u32 k) { return start | offset(first) | offset((k & (size - 1)) << bit); };
        const auto place = [&](u32 k) {
            return Tile::place(first) ^ (k & 1) * Tile::place_of_bit(bit) ^ (k >> 1) * Tile::place_of_bit(bit + 1);
        };
        const auto each = [](auto action) { action(0), action(1), action(2), action(3); };

        Fr x[4];
        if (step == 0) each([&](u32 k) { x[k] = args.source[index(k)]; });
        if (STORED) finish_copies();
        if (STORED || step > 0) __syncthreads();
        if (step > 0)
            each([&](u32 k) { x[k] = tile.get(place(k)); });
        else if (!DIF && args.differentiates)
            each([&](u32 k) { x[k] = x[k].times_fraction(__brev(index(k))); });

        // Twiddle 0 is 1, so its multiplications are skipped. The stage on the top index bit uses no other twiddle.
        const auto do_stages = [&](const auto &table, u32 slot) {
            if (DIF && top > 1) butterflies<DIF, 2>(x, table, slot, twiddle == 0);
            if (bit >= column_bits) {
                butterflies<DIF, 1>(x, table, 2 * slot, twiddle == 0);
                butterflies<DIF, 1>(x + 2, table, 2 * slot + 1, size == 2);
            }
            if (!DIF && top > 1) butterflies<DIF, 2>(x, table, slot, twiddle == 0);
        };
        if (STORED && args.tile_bits - top + 2 <= args.stored_stages)
            do_stages(factors, (size | first) >> top);
        else
            do_stages(STORED ? SplitTable{args.twiddles.low} : args.twiddles, twiddle);
        if (step + 1 < steps) {
            each([&](u32 k) { tile.set(place(k), x[k]); });
        } else {
            if (!DIF && args.factors) each([&](u32 k) { x[k] = x[k] * args.factor(index(k)); });
            if (!DIF && args.addends) each([&](u32 k) { x[k] = x[k] + Fr(args.addends[index(k)]); });
            each([&](u32 k) { args.target[index(k)] = x[k]; });
        }
    }
}

// These two are for cards whose shared memory has room for the stored factors. They need the twiddles in one whole
// table.
KERNEL(ntt_dif_stored, NttPass, NTT_THREADS, 4) { ntt_pass<true, true>(args); }
KERNEL(ntt_dit_stored, NttPass, NTT_THREADS, 4) { ntt_pass<false, true>(args); }
// These two are for the other cards, whose shared memory holds at most three blocks.
KERNEL(ntt_dif, NttPass, NTT_THREADS, 3) { ntt_pass<true, false>(args); }
KERNEL(ntt_dit, NttPass, NTT_THREADS, 3) { ntt_pass<false, false>(args); }
