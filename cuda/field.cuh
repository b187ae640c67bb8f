// The two prime fields of BLS12-381. Elements are in Montgomery form, and fully reduced except for the results of
// `loose_product` in products.cuh. An element has the same memory layout as in blst, read as 32-bit limbs.
#pragma once

#include "montgomery.cuh"

#define LIMBS(name, ...)                                                                                               \
    static INLINE u32 name(int i) {                                                                                    \
        constexpr u32 limbs[] = {__VA_ARGS__};                                                                         \
        return limbs[i];                                                                                               \
    }

// With z = -0xd201000000010000, r = z^4 - z^2 + 1.
struct ScalarModulus {
    static constexpr int N = 8;
    LIMBS(modulus, 0x00000001, 0xffffffff, 0xfffe5bfe, 0x53bda402, 0x09a1d805, 0x3339d808, 0x299d7d48, 0x73eda753)
    // 2^256 mod r
    LIMBS(one, 0xfffffffe, 0x00000001, 0x00034802, 0x5884b7fa, 0xecbc4ff5, 0x998c4fef, 0xacc5056f, 0x1824b159)
    // The lowest limbs of r are 1 and 2^32 - 1, which makes its multiples cheaper to subtract than to add.
    static constexpr bool SUBTRACTS = true;
};

// p = (z - 1)^2 r / 3 + z.
struct BaseModulus {
    static constexpr int N = 12;
    LIMBS(modulus, 0xffffaaab, 0xb9feffff, 0xb153ffff, 0x1eabfffe, 0xf6b0f624, 0x6730d2a0, 0xf38512bf, 0x64774b84,
          0x434bacd7, 0x4b1ba7b6, 0x397fe69a, 0x1a0111ea)
    // 2^384 mod p
    LIMBS(one, 0x0002fffd, 0x76090000, 0xc40c0002, 0xebf4000b, 0x53c758ba, 0x5f489857, 0x70525745, 0x77ce5853,
          0xa256ec6d, 0x5c071a97, 0xfa80e493, 0x15f65ec3)
    static constexpr bool SUBTRACTS = false;
    // -1/p mod 2^32
    static constexpr u32 INVERSE = 0xfffcfffd;
};

#undef LIMBS

template <class M> struct alignas(16) PrimeField {
    static constexpr int N = M::N;
    using F = PrimeField;
    u32 limb[N];

    static INLINE F zero() { return F{}; }

    static INLINE F one() {
        F x;
#pragma unroll
        for (int i = 0; i < N; i++) x.limb[i] = M::one(i);
        return x;
    }

    static INLINE F from(const Quad &low, const Quad &high) {
        static_assert(N == 8);
        return {{low.limb[0], low.limb[1], low.limb[2], low.limb[3], high.limb[0], high.limb[1], high.limb[2],
                 high.limb[3]}};
    }

    INLINE bool is_zero() const {
        u32 any = 0;
#pragma unroll
        for (int i = 0; i < N; i++) any |= limb[i];
        return any == 0;
    }

    // The sum as an integer, without reduction.
    friend INLINE F integer_sum(F a, const F &b) {
        CarryChain chain;
#pragma unroll
        for (int i = 0; i < N; i++) a.limb[i] = chain.add(a.limb[i], b.limb[i]);
        return a;
    }

    friend INLINE F operator+(const F &a, const F &b) { return integer_sum(a, b).reduced(); }

    friend INLINE F operator-(F a, const F &b) {
        CarryChain chain;
#pragma unroll
        for (int i = 0; i < N; i++) a.limb[i] = chain.sub(a.limb[i], b.limb[i]);
        return a.plus_modulus_if(chain.borrowed());
    }

    INLINE F operator-() const { return zero() - *this; }

    // The operands are passed by value. In memory they would be read limb by limb, and the compiler would not fuse
    // their multiply-adds.
    friend INLINE F operator*(F a, F b) {
        return montgomery([&](Montgomery<M> &sum, int i) { sum.add_row(i, a.limb, b.limb[i]); });
    }

    // a b + c d, with one reduction. Only the base field has the spare bits for it.
    friend INLINE F dot(F a, F b, F c, F d) {
        static_assert(N == BaseModulus::N);
        return montgomery([&](Montgomery<M> &sum, int i) {
            sum.add_row(i, a.limb, b.limb[i]);
            sum.add_row(i, c.limb, d.limb[i]);
        });
    }

    // Row i multiplies limb i by itself and by twice the limbs above it, so each pair of limbs is multiplied only once.
    INLINE F square() const {
        static_assert(N == BaseModulus::N, "only the base field has the spare bits");
        return montgomery([&](Montgomery<M> &sum, int i) {
            u32 factor[N];
#pragma unroll
            for (int j = 0; j < N; j++)
                factor[j] = j <= i ? limb[j] : j == i + 1 ? limb[j] << 1 : __funnelshift_l(limb[j - 1], limb[j], 1);
            sum.add_row(i, factor, limb[i], i);
        });
    }

    // Reduces a value that is rarely above the modulus, and then only slightly. The top limb decides most cases.
    INLINE F seldom_reduced() const { return limb[N - 1] < M::modulus(N - 1) ? *this : reduced(); }

    // This element times `numerator` / 2^32.
    INLINE F times_fraction(u32 numerator) const {
        return montgomery<1>([&](Montgomery<M> &sum, int) { sum.add_row(0, limb, numerator); });
    }

    // Converts out of Montgomery form, so that the limbs are those of the plain integer.
    INLINE F to_integer() const { return shifted<N, true>(); }

    // Removes the low `width` bits of an integer, from 1 to 31, and returns them.
    INLINE u32 take_bits(u32 width) {
        const u32 bits = limb[0] & ((1u << width) - 1);
#pragma unroll
        for (int i = 0; i < N; i++) limb[i] = __funnelshift_r(limb[i], i + 1 < N ? limb[i + 1] : 0, width);
        return bits;
    }

    // Whether this integer is less than the other.
    INLINE bool operator<(const F &other) const {
        CarryChain chain;
#pragma unroll
        for (int i = 0; i < N; i++) chain.sub(limb[i], other.limb[i]);
        return chain.borrowed();
    }

  private:
    template <class> friend struct SharedFactor;
    friend struct StoredFactor;
    friend struct Unreduced;

    // This element divided by 2^(32 LIMBS), in the field. Without REDUCES, a result in Fp may be slightly above the
    // modulus.
    template <int LIMBS, bool REDUCES = false> INLINE F shifted() const {
        return montgomery<LIMBS, REDUCES>([&](Montgomery<M> &sum, int i) {
#pragma unroll
            for (int j = 0; j < N; j++)
                if (i == 0) sum.sums[0][j] = limb[j];
        });
    }

    INLINE F plus_modulus_if(u32 condition) const {
        F sum = *this;
        u32 modulus[N];
#pragma unroll
        for (int i = 0; i < N; i++) modulus[i] = M::modulus(i);
        add_if(condition, sum.limb, modulus);
        return sum;
    }

    // Reduces a value below twice the modulus, by a conditional subtraction.
    INLINE F reduced() const {
        F less;
        CarryChain chain;
#pragma unroll
        for (int i = 0; i < N; i++) less.limb[i] = chain.sub(limb[i], M::modulus(i));
        const bool keep = chain.borrowed();
#pragma unroll
        for (int i = 0; i < N; i++) less.limb[i] = keep ? limb[i] : less.limb[i];
        return less;
    }

    template <int ROWS = N, bool REDUCES = true, bool TALL = false, class AddRow>
    static INLINE F montgomery(AddRow add_row) {
        Montgomery<M, TALL> sum;
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            add_row(sum, i);
            sum.reduce(i);
        }
        F result, excess = {};
        sum.finish(result.limb, ROWS);
        __builtin_memcpy(excess.limb + N - ROWS, sum.excess, ROWS * sizeof(u32));
        return M::SUBTRACTS ? result - excess : REDUCES ? result.reduced() : result;
    }
};

using Fr = PrimeField<ScalarModulus>;
using Fp = PrimeField<BaseModulus>;
