// The two prime fields of BLS12-381, in Montgomery form and, but for a `loose_product`, fully reduced.
// In memory an element is blst's, read as 32-bit limbs.
#pragma once

#include "carry.cuh"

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
    // As r starts with the limbs 1 and 2^32 - 1, its multiples are cheaper to subtract than to add.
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

// A sum of products that is reduced one limb at a time, as in Koç, Acar and Kaliski's CIOS.
//
// The hardware adds a 64-bit product to an aligned pair of registers. So there are two
// accumulators: one for the products that start at an even limb, and one for the others.
//
// With TALL, the sum may outgrow the limb above its row, and rows may come in any order.
template <class M, bool TALL = false> struct Montgomery {
    static constexpr int N = M::N;
    u32 sums[2][2 * N + 1] = {};
    // With SUBTRACTS, the sum is too large by `excess` times 2^(32 N). With TALL it lacks `carries` times that.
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
            // The first two limbs are 2^32 - 1 and 0, so all they do is move this limb one up.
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

    // The sum divided by 2^(32 rows), after so many reductions. Once `excess` is subtracted, one addition or
    // subtraction of the modulus reduces it fully.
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
        // Unless TALL, the odd chain ends at the sum's top limb and cannot carry out. The even chain's carry goes
        // there.
        u32 &top = TALL ? carries[row + from % 2] : sums[~row & 1][row + N];
        if ((TALL || from % 2 == 0) && from < N) top = chain.add(top, 0);
    }
};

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

    // The sum as an integer.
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

    // By value: operands in memory would be read limb by limb, and their multiply-adds not fused.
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

    // Row i is limb i times itself and twice the limbs above it, so each pair is multiplied once.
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

    // This times `numerator` / 2^32.
    INLINE F times_fraction(u32 numerator) const {
        return montgomery<1>([&](Montgomery<M> &sum, int) { sum.add_row(0, limb, numerator); });
    }

    // The limbs of the number itself, out of Montgomery form.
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

    // This divided by 2^(32 LIMBS), in the field. Unless it REDUCES, one in Fp may just exceed the modulus.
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

// A product in Fp before its reduction, so that sums of products can share one.
struct Unreduced {
    Fp low, high;

    // The factors may be sums of two elements, as integers.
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

    // As integers, in two's complement.
    friend INLINE Unreduced operator-(Unreduced a, Unreduced b) {
        CarryChain chain;
#pragma unroll
        for (int i = 0; i < Fp::N; i++) a.low.limb[i] = chain.sub(a.low.limb[i], b.low.limb[i]);
#pragma unroll
        for (int i = 0; i < Fp::N; i++) a.high.limb[i] = chain.sub(a.high.limb[i], b.high.limb[i]);
        return a;
    }

    // For a number from zero to 2 p^2.
    INLINE Fp reduce() const { return low.shifted<Fp::N>() + high; }

    // For one from -p^2 to p^2.
    INLINE Fp reduce_signed() const { return low.shifted<Fp::N>() + high.plus_modulus_if(high.limb[Fp::N - 1] >> 31); }
};

// A factor of several products.
template <class F> struct SharedFactor {
    F whole;

    INLINE explicit SharedFactor(const F &a) : whole(a) {}
    INLINE F operator*(const F &b) const { return whole * b; }
    INLINE F loose_product(const F &b) const { return whole * b; }
};

// In Fp they share five of their twelve reductions: b's five low limbs are multiplied by a / 2^160 in place of a, and
// so line up with its others. With six, a product could exceed twice the modulus.
template <> struct SharedFactor<Fp> {
    static constexpr int LOW = 5;
    Fp whole, shifted;

    INLINE explicit SharedFactor(Fp a) : whole(a), shifted(a.shifted<LOW>()) {}

    INLINE Fp operator*(const Fp &b) const { return loose_product(b).reduced(); }

    // The product, or that plus the modulus. A factor may be that large, but no operand of a sum or a comparison.
    INLINE Fp loose_product(Fp b) const {
        return Fp::montgomery<Fp::N - LOW, false>([&](Montgomery<BaseModulus> &sum, int i) {
            sum.add_row(i, whole.limb, b.limb[LOW + i]);
            if (i < LOW) sum.add_row(i, shifted.limb, b.limb[i]);
        });
    }
};

// A factor in Fr that is kept in a table. It has a copy for each pair of the other operand's limbs, shifted so
// that all the pairs line up. Three reductions are left of eight, and 82 wide multiplies of 112.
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

    // This must be in shared memory. Registers have room for only one copy at a time.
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
