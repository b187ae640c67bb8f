// Two stages of an NTT as one product on Hopper's tensor cores.
//
// Multiplying by a constant is linear in the other factor's bytes. So two stages on four elements, with their
// twiddles and additions, are a matrix of 128 x 128 bytes. Each result then needs only its carries and one short
// reduction, where a product on the integer multiplier takes 82 to 112 wide multiplies.
#pragma once

#include "ntt.cuh"

// Only the build for sm_90a has the instruction `wgmma`. On the host, plain loops stand in for it.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || !defined(__CUDACC__)
#define HAS_TENSOR_STEP
#endif

// The matrix of two stages. Four neighbouring threads own the step's four elements, one each, both before and after the
// product. The rows and columns are ordered to achieve that, given how `wgmma` distributes its operands.
struct alignas(16) StepMatrix {
    static constexpr u32 SIZE = 4 * sizeof(Fr);
    uint8_t bytes[SIZE / 16][SIZE][16];

    // The position in `bytes` of the entry that says how much a 1 in byte `from` of input `source` adds to byte `to` of
    // output `target`.
    static INLINE u32 offset(u32 source, u32 from, u32 target, u32 to) {
        return (from / 4 * SIZE + to / 2 * 8 + target * 2 + to % 2) * 16 + source * 4 + from % 4;
    }
};

#ifdef HAS_TENSOR_STEP
// The tensor cores' output for a thread's two elements. `at(e, b)` is the sum for byte b of element e, before carries.
// Each sum is below 2^23.
struct ByteSums {
    u32 sums[2 * sizeof(Fr)];

    INLINE u32 &at(u32 element, u32 byte) { return sums[byte / 2 * 4 + element * 2 + byte % 2]; }

    // Propagates the carries of element `e`, and reduces it by one Montgomery step. That step divides by 2^32, which
    // the matrix compensates for. The result is below r + 2^240.
    INLINE Fr element(u32 e) {
        const auto pair = [&](int t) { return t < 0 || t > 15 ? 0 : at(e, 2 * t) + (at(e, 2 * t + 1) << 8); };
        u32 even[Fr::N + 1], odd[Fr::N + 1];
#pragma unroll
        for (int k = 0; k <= Fr::N; k++) {
            even[k] = pair(2 * k);
            odd[k] = __funnelshift_l(pair(2 * k - 1), pair(2 * k + 1), 16);
        }
        // One step of Montgomery's reduction. The modulus is 1 mod 2^32.
        const u32 m = -(even[0] + odd[0]);
        CarryChain evens, odds, total;
#pragma unroll
        for (int k = 0; k < Fr::N; k += 2) {
            even[k] = evens.mad_low(ScalarModulus::modulus(k), m, even[k]);
            even[k + 1] = evens.mad_high(ScalarModulus::modulus(k), m, even[k + 1]);
        }
        even[Fr::N] = evens.add(0, 0);
#pragma unroll
        for (int k = 1; k < Fr::N; k += 2) {
            odd[k] = odds.mad_low(ScalarModulus::modulus(k), m, odd[k]);
            odd[k + 1] = odds.mad_high(ScalarModulus::modulus(k), m, odd[k + 1]);
        }
        Fr x;
        total.add(even[0], odd[0]);
#pragma unroll
        for (int k = 0; k < Fr::N; k++) x.limb[k] = total.add(even[k + 1], odd[k + 1]);
        return x;
    }
};

#ifdef __CUDA_ARCH__
// Makes what this thread has written to shared memory visible to the tensor cores.
INLINE void publish_matrices() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// All 128 threads of a warp group must call this together, with one matrix in shared memory.
INLINE ByteSums multiply(const StepMatrix &matrix, const Fr (&x)[2]) {
    // The matrix descriptor for `wgmma`: the address, and the distances between the matrix's blocks of 8 x 16 bytes,
    // down a column and along a row.
    const u64 layout = __cvta_generic_to_shared(&matrix) >> 4 | u64(sizeof matrix.bytes[0] >> 4) << 16 | u64(8) << 32;
    ByteSums out;
#define SUMS                                                                                                           \
    "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,"  \
    "%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,"     \
    "%57,%58,%59,%60,%61,%62,%63}"
#define PRODUCT(operands) "wgmma.mma_async.sync.aligned.m64n128k32.s32.u8.u8 " SUMS ", " operands ";"
#define FOUR(i) "=r"(out.sums[i]), "=r"(out.sums[i + 1]), "=r"(out.sums[i + 2]), "=r"(out.sums[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)
#define QUARTER(k)                                                                                                     \
    "r"(x[0].limb[2 * k]), "r"(x[1].limb[2 * k]), "r"(x[0].limb[2 * k + 1]), "r"(x[1].limb[2 * k + 1]),                \
        "l"(layout + k * (sizeof matrix / 4 >> 4))
    asm volatile("wgmma.fence.sync.aligned;"                                                //
                 PRODUCT("{%64,%65,%66,%67}, %68, 0") PRODUCT("{%69,%70,%71,%72}, %73, 1") //
                 PRODUCT("{%74,%75,%76,%77}, %78, 1") PRODUCT("{%79,%80,%81,%82}, %83, 1") //
                 "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48)
                 : QUARTER(0), QUARTER(1), QUARTER(2), QUARTER(3));
#undef QUARTER
#undef SIXTEEN
#undef FOUR
#undef PRODUCT
#undef SUMS
    return out;
}
#else
inline void publish_matrices() {}

inline ByteSums multiply(const StepMatrix &matrix, const Fr (&x)[2]) {
    static uint8_t inputs[1024][2][sizeof(Fr)];
    __builtin_memcpy(inputs[threadIdx.x], x, sizeof x);
    __syncthreads();
    ByteSums out = {};
    for (u32 source = 0; source < 4; source++)
        for (u32 from = 0; from < sizeof(Fr); from++)
            for (u32 to = 0; to < sizeof(Fr); to++) {
                const u32 offset = StepMatrix::offset(source, from, threadIdx.x % 4, to);
                const u32 factor = reinterpret_cast<const uint8_t *>(&matrix)[offset];
                for (u32 e = 0; e < 2; e++) out.at(e, to) += factor * inputs[threadIdx.x / 4 * 4 + source][e][from];
            }
    __syncthreads();
    return out;
}
#endif
#endif
