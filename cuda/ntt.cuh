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
    // The twiddles again, as stored factors. The table has only those that the pass's top `stored_stages` stages use.
    const StoredFactor *stored;
    // Only on the tensor cores: a matrix for each pair of stages, indexed by the first stage's twiddle.
    const StepMatrix *matrices;
    // Only in DIT. Each result is multiplied by the factor at its negated index, and then its addend is added. A null
    // pointer skips that step.
    const Fr *factors, *addends;
    // Only in DIT: whether each coefficient is first multiplied by its degree, divided by the domain's size.
    u32 differentiates;
    u32 stored_stages, low_bit, stages, tile_bits, domain_size;
    // Only on the tensor cores: how many tiles each warp processes.
    u32 tiles;

    INLINE const Fr &factor(u32 index) const { return factors[-index & (domain_size - 1)]; }
};

// The twiddles of a tile's top stages, in shared memory. Each of them serves many butterflies. The twiddles of stage s
// start at slot 2^s.
struct TileFactors {
    static constexpr u32 STAGES = 6, QUADS = sizeof(StoredFactor) / sizeof(Quad);
    // The spare quad puts neighbouring factors into different banks.
    struct {
        StoredFactor factor;
        Quad spare;
    } slots[1 << STAGES];

    // Starts copying the tile's twiddles to shared memory. `high` is the value of the index bits above the pass's bits.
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

// Two stages on x[0..4). The first stage uses twiddle `index` of `table`. The second uses twiddles 2 index and 2 index
// + 1, and is skipped unless `has_second`. DIT does them in the opposite order.
template <bool DIF, class Table> INLINE void two_stages(Fr *x, const Table &table, u32 index, bool has_second) {
    if (DIF) butterflies<DIF, 2>(x, table, index, false);
    if (has_second) {
        butterflies<DIF, 1>(x, table, 2 * index, false);
        butterflies<DIF, 1>(x + 2, table, 2 * index + 1, false);
    }
    if (!DIF) butterflies<DIF, 2>(x, table, index, false);
}
