// The sum of products inside a Montgomery multiplication, for a modulus M as in field.cuh.
#pragma once

#include "carry.cuh"

// A sum of products that is reduced one limb at a time, as in Koç, Acar and Kaliski's CIOS.
//
// The hardware adds a 64-bit product to an aligned pair of registers. So there are two
// accumulators: one for the products that start at an even limb, and one for the others.
//
// TALL lets the sum grow beyond the limb above its row, and lets rows be added in any order.
template <class M, bool TALL = false> struct Montgomery {
    static constexpr int N = M::N;
    u32 sums[2][2 * N + 1] = {};
    // With SUBTRACTS, the sum is too large by `excess` times 2^(32 N). With TALL, it is too small by `carries` times
    // 2^(32 N).
    u32 excess[N] = {}, carries[N + 1] = {};
    bool empty = true;

    // Adds a[from..N) * b * 2^(32 row). Rows come in ascending order, each before its `reduce`.
    INLINE void add_row(int row, const u32 *a, u32 b, int from = 0) {
        if (empty) {
#pragma unroll
            for (int j = 0; j < N; j++) {
                const u64 product = u64(a[j]) * b;
                sums[j & 1][j] = u32(product);
                sums[j & 1][j + 1] = product >> 32;
            }
        } else {
            add_every_other(CarryChain(), row, a, b, from | 1);
            add_every_other(CarryChain(), row, a, b, (from + 1) & ~1);
        }
        empty = false;
    }

    // Adds the multiple of the modulus that clears limb `row`. With SUBTRACTS it adds a multiple of (2^(32 N)
    // - modulus) instead, and records the factor in `excess`.
    INLINE void reduce(int row) {
        u32 modulus[N];
#pragma unroll
        for (int j = 0; j < N; j++) modulus[j] = M::SUBTRACTS ? ~M::modulus(j) : M::modulus(j);
        u32 *even = sums[row & 1] + row, *odd = sums[~row & 1] + row;
        CarryChain chain;
        even[0] = chain.add(even[0], odd[0]);
        if constexpr (M::SUBTRACTS) {
            // The two lowest limbs of 2^(32 N) - modulus are 2^32 - 1 and 0. Multiplying by them only moves this limb
            // up by one place.
            const u32 m = excess[row] = even[0];
            odd[1] = chain.add(odd[1], m);
            add_every_other(chain, row, modulus, m, 2);
            add_every_other(CarryChain(), row, modulus, m, 3);
        } else {
            const u32 m = even[0] * M::INVERSE;
            add_every_other(chain, row, modulus, m, 1);
            add_every_other(CarryChain(), row, modulus, m, 0);
        }
    }

    // Writes the sum divided by 2^(32 rows), after `rows` calls to `reduce`. Once `excess` is subtracted from the
    // result, one addition or subtraction of the modulus reduces it fully.
    INLINE void finish(u32 *result, int rows) const {
        CarryChain chain, top;
#pragma unroll
        for (int j = 0; j < N; j++) result[j] = chain.add(sums[0][rows + j], sums[1][rows + j]);
#pragma unroll
        for (int j = 0; j < N; j++)
            if (TALL && j < rows) result[N - rows + j] = top.add(result[N - rows + j], carries[j]);
    }

  private:
    INLINE void add_every_other(CarryChain chain, int row, const u32 *a, u32 b, int from) {
        u32 *sum = sums[(row + from) & 1] + row;
#pragma unroll
        for (int j = 0; j < N; j++) {
            if (j < from || (j - from) % 2 != 0) continue;
            sum[j] = chain.mad_low(a[j], b, sum[j]);
            sum[j + 1] = chain.mad_high(a[j], b, sum[j + 1]);
        }
        // Without TALL, the odd chain ends at the sum's top limb and cannot carry out. The even chain's carry is added
        // to that top limb.
        u32 &top = TALL ? carries[row + from % 2] : sums[~row & 1][row + N];
        if ((TALL || from % 2 == 0) && from < N) top = chain.add(top, 0);
    }
};
