// What the NTT's kernels share. DIF takes natural order to bit-reversed order, and DIT is its transpose.
// backends/common/src/domain.rs has the mathematics.
#pragma once

#include "products.cuh"

constexpr u32 TILE_BITS = 10;
constexpr u32 NTT_THREADS = 1 << (TILE_BITS - 2);

// A table whose entry k is high[k >> low_bits] * low[k mod 2^low_bits], or low[k] if `high` is null.
struct SplitTable {
    const Fr *low, *high;
    u64 low_bits;

    INLINE Fr operator[](u32 k) const { return high ? high[k >> low_bits] * low[k & ((1 << low_bits) - 1)] : low[k]; }
};

struct StepMatrix;

// One pass does `stages` stages: those on the index bits from `low_bit` up. `source` may be `target`.
struct NttPass {
    const Fr *source;
    Fr *target;
    SplitTable twiddles;
    // The twiddles once more, as far as the pass's top `stored_stages` stages use them.
    const StoredFactor *stored;
    // Only on the tensor cores: the matrix of each two stages, by the number of their first twiddle.
    const StepMatrix *matrices;
    // Only in DIT. Unless null, each result is multiplied by the factor at its negated index, and gets its addend.
    const Fr *factors, *addends;
    // Only in DIT: whether each coefficient is first multiplied by its degree, over the domain's size.
    u32 differentiates;
    u32 stored_stages, low_bit, stages, tile_bits, domain_size;
    // Only on the tensor cores: how many tiles a warp does.
    u32 tiles;

    INLINE const Fr &factor(u32 index) const { return factors[-index & (domain_size - 1)]; }
};

// The twiddles of a tile's top stages, each of which serves many butterflies. Stage s has those from 2^s on.
struct TileFactors {
    static constexpr u32 STAGES = 6, QUADS = sizeof(StoredFactor) / sizeof(Quad);
    // The spare quad puts neighbouring factors into different banks.
    struct {
        StoredFactor factor;
        Quad spare;
    } slots[1 << STAGES];

    // `high` is the index bits above the pass's.
    INLINE void fetch(const NttPass &args, u32 high) {
        for (u32 i = QUADS + threadIdx.x; i < QUADS << args.stored_stages; i += blockDim.x) {
            const u32 slot = i / QUADS, twiddle = slot + ((high - 1) << (31 - __clz(slot)));
            start_copy(reinterpret_cast<Quad *>(slots + slot)[i % QUADS],
                       reinterpret_cast<const Quad *>(args.stored + twiddle)[i % QUADS]);
        }
    }

    INLINE const StoredFactor &operator[](u32 slot) const { return slots[slot].factor; }
};

// The butterflies between the two halves of x[0..2 HALF), which share twiddle `index` of `table`.
template <bool DIF, int HALF, class Table> INLINE void butterflies(Fr *x, const Table &table, u32 index, bool is_one) {
    const auto apply_twiddle = [&] {
        if (is_one) return;
        const auto &w = table[index];
#pragma unroll
        for (int k = HALF; k < 2 * HALF; k++) x[k] = w * x[k];
    };
    if (DIF) apply_twiddle();
#pragma unroll
    for (int k = 0; k < HALF; k++) {
        const Fr sum = x[k] + x[k + HALF];
        x[k + HALF] = x[k] - x[k + HALF], x[k] = sum;
    }
    if (!DIF) apply_twiddle();
}

// Two stages on x[0..4). The first has twiddle `index` of `table`, and the second the two twiddles below that.
template <bool DIF, class Table> INLINE void two_stages(Fr *x, const Table &table, u32 index, bool has_second) {
    if (DIF) butterflies<DIF, 2>(x, table, index, false);
    if (has_second) {
        butterflies<DIF, 1>(x, table, 2 * index, false);
        butterflies<DIF, 1>(x + 2, table, 2 * index + 1, false);
    }
    if (!DIF) butterflies<DIF, 2>(x, table, index, false);
}
