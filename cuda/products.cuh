// Products that take fewer reductions than operator*, because they share a sum or a factor.
#pragma once

#include "field.cuh"

// A product in Fp before its reduction, so that a sum of products needs only one reduction.
struct Unreduced {
    Fp low, high;

    // Each factor may be the unreduced sum of two elements.
    INLINE Unreduced(Fp a, Fp b) {
        Montgomery<BaseModulus> sum;
#pragma unroll
        for (int i = 0; i < Fp::N; i++) sum.add_row(i, a.limb, b.limb[i]);
        CarryChain chain;
#pragma unroll
        for (int i = 0; i < Fp::N; i++) low.limb[i] = chain.add(sum.sums[0][i], sum.sums[1][i]);
#pragma unroll
        for (int i = 0; i < Fp::N; i++) high.limb[i] = chain.add(sum.sums[0][Fp::N + i], sum.sums[1][Fp::N + i]);
    }

    // Subtracts as integers, in two's complement.
    friend INLINE Unreduced operator-(Unreduced a, Unreduced b) {
        CarryChain chain;
#pragma unroll
        for (int i = 0; i < Fp::N; i++) a.low.limb[i] = chain.sub(a.low.limb[i], b.low.limb[i]);
#pragma unroll
        for (int i = 0; i < Fp::N; i++) a.high.limb[i] = chain.sub(a.high.limb[i], b.high.limb[i]);
        return a;
    }

    // Reduces a number from zero to 2 p^2.
    INLINE Fp reduce() const { return low.shifted<Fp::N>() + high; }

    // Reduces a number from -p^2 to p^2.
    INLINE Fp reduce_signed() const { return low.shifted<Fp::N>() + high.plus_modulus_if(high.limb[Fp::N - 1] >> 31); }
};

// A factor that is used in several products. Only the specialisation for Fp saves any work.
template <class F> struct SharedFactor {
    F whole;

    INLINE explicit SharedFactor(const F &a) : whole(a) {}
    INLINE F operator*(const F &b) const { return whole * b; }
    INLINE F loose_product(const F &b) const { return whole * b; }
};

// In Fp, the products of a with several b share five of their twelve reduction steps. The constructor computes a /
// 2^160 once. The five low limbs of b are multiplied by that in place of a, so their rows line up with those of b's
// other limbs. If six steps were shared, a product could exceed twice the modulus.
template <> struct SharedFactor<Fp> {
    static constexpr int LOW = 5;
    Fp whole, shifted;

    INLINE explicit SharedFactor(Fp a) : whole(a), shifted(a.shifted<LOW>()) {}

    INLINE Fp operator*(const Fp &b) const { return loose_product(b).reduced(); }

    // The product, possibly plus the modulus. The result may be a factor of another product, but must not be added or
    // compared.
    INLINE Fp loose_product(Fp b) const {
        return Fp::montgomery<Fp::N - LOW, false>([&](Montgomery<BaseModulus> &sum, int i) {
            sum.add_row(i, whole.limb, b.limb[LOW + i]);
            if (i < LOW) sum.add_row(i, shifted.limb, b.limb[i]);
        });
    }
};

// A factor in Fr that is precomputed and kept in a table. It has one copy for each pair of the other operand's limbs,
// shifted so that the rows of all pairs line up. A product then takes three reduction steps instead of eight, and 82
// wide multiplies instead of 112.
struct StoredFactor {
    static constexpr int COPIES = Fr::N / 2, ROWS = 3;
    // Copy k is the factor times 2^(32 (2 k + ROWS - N)).
    Fr copies[COPIES];

    static INLINE StoredFactor of(const Fr &w) {
        StoredFactor stored;
        Fr copy = w.shifted<Fr::N - ROWS>();
        for (int k = 0; k < COPIES; k++) {
            stored.copies[k] = copy;
            for (int bit = 0; bit < 64; bit++) copy = copy + copy;
        }
        return stored;
    }

    // The factor must be in shared memory. Registers have room for only one copy at a time, so each is read when
    // needed.
    INLINE Fr operator*(Fr x) const {
        return Fr::montgomery<ROWS, true, true>([&](auto &sum, int row) {
            if (row > 0) return;
#pragma unroll
            for (int k = 0; k < COPIES; k++) {
                const Quad *const quads = reinterpret_cast<const Quad *>(copies + k);
                const Fr copy = Fr::from(reread(quads[0]), reread(quads[1]));
                sum.add_row(0, copy.limb, x.limb[2 * k]);
                sum.add_row(1, copy.limb, x.limb[2 * k + 1]);
            }
        });
    }
};
