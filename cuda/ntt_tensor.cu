// The NTT's passes of four to six stages, whose top four run on the tensor cores.
//
// A matrix has 16 KiB, and must serve many elements to be worth fetching. The top four stages of a pass have only
// five matrices, which stay in shared memory. The other stages run on the integer multiplier, which keeps some warps
// busy while others wait for the tensor cores.
#include "tensor_step.cuh"

constexpr u32 TENSOR_WARPS = 16, WARP_TILE_BITS = 8;

struct MakeMatrices {
    SplitTable twiddles;
    StepMatrix *matrices;
    u32 is_dif;
};

// A block makes one matrix, and a thread makes one row of it: the result of the two stages on an input that has a 1 in
// one byte and zeros elsewhere.
KERNEL(make_matrices, MakeMatrices, 128, 1) {
    const u32 source = threadIdx.x / sizeof(Fr), from = threadIdx.x % sizeof(Fr);
    Fr unit = {{0, 1}}, x[4];
    for (u32 bit = 0; bit < 8 * from; bit++) unit = unit + unit;
#pragma unroll
    for (u32 k = 0; k < 4; k++) x[k] = k == source ? unit : Fr::zero();
    if (args.is_dif)
        two_stages<true>(x, args.twiddles, blockIdx.x, true);
    else
        two_stages<false>(x, args.twiddles, blockIdx.x, true);
    uint8_t *const bytes = reinterpret_cast<uint8_t *>(args.matrices + blockIdx.x);
#pragma unroll
    for (u32 i = 0; i < StepMatrix::SIZE; i++) {
        const u32 target = i / sizeof(Fr), to = i % sizeof(Fr);
        bytes[StepMatrix::offset(source, from, target, to)] = x[target].limb[to / 4] >> to % 4 * 8;
    }
}

// A warp's elements in shared memory. The top bits of an index are the pass's index bits. The other bits select a
// column.
struct WarpTile {
    Quad halves[2][1 << WARP_TILE_BITS];

    // A swizzle, with which eight neighbouring threads have no bank conflict in any step.
    static INLINE u32 place(u32 i) {
        const u32 folded = i >> 4 ^ i >> 6;
        return i ^ (folded & 1) << 2 ^ (folded & 2);
    }

    INLINE Fr get(u32 i) const { return Fr::from(halves[0][place(i)], halves[1][place(i)]); }

    INLINE void set(u32 i, const Fr &x) {
        halves[0][place(i)] = {{x.limb[0], x.limb[1], x.limb[2], x.limb[3]}};
        halves[1][place(i)] = {{x.limb[4], x.limb[5], x.limb[6], x.limb[7]}};
    }

    INLINE void fetch(u32 i, const Fr &x) {
        start_copy(halves[0][place(i)], reinterpret_cast<const Quad *>(&x)[0]);
        start_copy(halves[1][place(i)], reinterpret_cast<const Quad *>(&x)[1]);
    }
};

struct TensorShared {
    // The matrix of the top two stages, followed by the four matrices of the next two stages.
    StepMatrix matrices[5];
    WarpTile tiles[TENSOR_WARPS];
    TileFactors factors;
};

#ifdef HAS_TENSOR_STEP
// A block owns several tiles whose index bits above the pass's bits are equal, so that they use the same twiddles. A
// warp owns one tile at a time, and needs no barrier with other warps. During a tile's last step, the warp fetches the
// next tile into the places that it has just read.
template <bool DIF> INLINE void tensor_pass(const NttPass &args) {
    TensorShared &shared = dynamic_shared<TensorShared>();
    WarpTile &tile = shared.tiles[threadIdx.x / 32];
    const u32 lane = threadIdx.x % 32;
    const u32 column_bits = WARP_TILE_BITS - args.stages, group_bits = args.low_bit - column_bits;
    const u32 first_tile = blockIdx.x * args.tiles * TENSOR_WARPS, high = first_tile >> group_bits;
    const u32 group = (first_tile & ((1 << group_bits) - 1)) + threadIdx.x / 32, stride = TENSOR_WARPS << column_bits;
    u32 start = high << args.low_bit << args.stages | group << column_bits;
    const auto index = [&](u32 i) { return start | i >> column_bits << args.low_bit | (i & ((1 << column_bits) - 1)); };

    constexpr u32 QUADS = sizeof(StepMatrix) / sizeof(Quad);
    for (u32 i = threadIdx.x; i < 5 * QUADS; i += blockDim.x) {
        const StepMatrix &matrix = args.matrices[i < QUADS ? high : 4 * high + i / QUADS - 1];
        start_copy(reinterpret_cast<Quad *>(shared.matrices)[i], reinterpret_cast<const Quad *>(&matrix)[i % QUADS]);
    }
    shared.factors.fetch(args, high);
    for (u32 i = lane; i < 1 << WARP_TILE_BITS; i += 32) tile.fetch(i, args.source[index(i)]);
    finish_copies();
    publish_matrices();
    __syncthreads();

    for (u32 left = args.tiles; left > 0; left--, start += stride) {
        const auto take = [&](u32 i, bool is_last_step) {
            const Fr x = tile.get(i);
            if (is_last_step && left > 1) tile.fetch(i, args.source[index(i) + stride]);
            return x;
        };

        // The stages on bits 7 and 6 of the index within the tile, or those on bits 5 and 4.
        const auto tensor_step = [&](bool is_top) {
            const bool is_last_step = is_top && !DIF;
#pragma unroll 1
            for (u32 part = 0; part < 4; part++) {
                const u32 first = (is_top ? lane % 4 << 6 | part << 4 : part << 6 | lane % 4 << 4) | lane / 4;
                const Fr x[2] = {take(first, is_last_step), take(first | 8, is_last_step)};
                if (is_last_step && args.factors) prefetch(&args.factor(index(first))), prefetch(&args.factor(index(first | 8)));
                if (is_last_step && args.addends) prefetch(&args.addends[index(first)]), prefetch(&args.addends[index(first | 8)]);
                ByteSums sums = multiply(shared.matrices[is_top ? 0 : 1 + part], x);
                Fr y[2] = {sums.element(0), sums.element(1)};
#pragma unroll
                for (u32 e = 0; e < 2; e++) {
                    const u32 i = first | 8 * e;
                    if (!is_last_step) {
                        tile.set(i, y[e]);
                        continue;
                    }
                    y[e] = y[e].seldom_reduced();
                    if (args.factors) y[e] = y[e] * args.factor(index(i));
                    if (args.addends) y[e] = y[e] + Fr(args.addends[index(i)]);
                    args.target[index(i)] = y[e];
                }
            }
            __syncwarp();
        };

        // The stages on bits 3 and 2, if the pass has a fifth and a sixth stage.
        const auto integer_step = [&] {
#pragma unroll 1
            for (u32 half = 0; half < 2; half++) {
                const u32 first = half << 7 | lane / 4 << 4 | lane % 4;
                Fr x[4];
#pragma unroll
                for (u32 k = 0; k < 4; k++) x[k] = DIF ? take(first | k << 2, true).seldom_reduced() : tile.get(first | k << 2);
                if (args.stages > 4) two_stages<DIF>(x, shared.factors, 16 + (first >> 4), args.stages > 5);
#pragma unroll
                for (u32 k = 0; k < 4; k++) {
                    if (DIF)
                        args.target[index(first | k << 2)] = x[k];
                    else
                        tile.set(first | k << 2, x[k]);
                }
            }
            __syncwarp();
        };

        if (DIF)
            tensor_step(true), tensor_step(false), integer_step();
        else
            integer_step(), tensor_step(false), tensor_step(true);
        finish_copies();
        __syncwarp();
    }
}
#else
template <bool DIF> INLINE void tensor_pass(const NttPass &) { __trap(); }
#endif

KERNEL(ntt_dif_tensor, NttPass, 32 * TENSOR_WARPS, 1) { tensor_pass<true>(args); }
KERNEL(ntt_dit_tensor, NttPass, 32 * TENSOR_WARPS, 1) { tensor_pass<false>(args); }
