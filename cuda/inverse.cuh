// Inversion in Fp by Bernstein and Yang's divsteps, from "Fast constant-time gcd computation and modular
// inversion". It costs about thirty multiplications, where Fermat's little theorem takes six hundred. This
// version is variable-time: the card is trusted with the data, so the loop ends as soon as g is zero.
#pragma once

#include "field.cuh"

// A signed integer in limbs of 30 bits, of which only the last can be negative. The spare bits let
// sums of products go into 64 bits without a carry chain.
struct Signed30 {
    static constexpr int N = 13;
    static constexpr u32 MASK = (1u << 30) - 1;
    int32_t limb[N];

    static INLINE Signed30 from(Fp x) {
        Signed30 result;
#pragma unroll
        for (int i = 0; i < N; i++) result.limb[i] = x.take_bits(30);
        return result;
    }

    // The value must lie between 0 and p.
    INLINE Fp to_field() const {
        Fp x;
#pragma unroll
        for (int i = 0; i < Fp::N; i++) x.limb[i] = u32(limb[i]) >> 2 * i | u32(limb[i + 1]) << (30 - 2 * i);
        return x;
    }

    INLINE bool is_negative() const { return limb[N - 1] < 0; }

    INLINE bool is_zero() const {
        int32_t any = 0;
#pragma unroll
        for (int i = 0; i < N; i++) any |= limb[i];
        return any == 0;
    }

    // Adds `other` times 1 or -1.
    INLINE void add(const Signed30 &other, int32_t sign) {
        int32_t carry = 0;
#pragma unroll
        for (int i = 0; i < N; i++) {
            const int32_t sum = limb[i] + sign * other.limb[i] + carry;
            limb[i] = i + 1 < N ? sum & MASK : sum;
            carry = sum >> 30;
        }
    }

    // (u a + v b + m c) / 2^30, which must be exact.
    static INLINE Signed30 combine(int32_t u, const Signed30 &a, int32_t v, const Signed30 &b, int32_t m,
                                   const Signed30 &c) {
        Signed30 result;
        int64_t sum = 0;
#pragma unroll
        for (int i = 0; i < N; i++) {
            sum += int64_t(u) * a.limb[i] + int64_t(v) * b.limb[i] + int64_t(m) * c.limb[i];
            if (i > 0) result.limb[i - 1] = sum & MASK;
            sum >>= 30;
        }
        result.limb[N - 1] = sum;
        return result;
    }
};

// The transition matrix of thirty divsteps: 2^30 (f, g) becomes (u f + v g, q f + r g).
struct Transition {
    int32_t u, v, q, r;

    // The steps depend only on the low bits of f and g. `delta` is the paper's, starting at 1/2, doubled.
    static INLINE Transition of(int32_t &delta, u32 f, u32 g) {
        u32 u = 1, v = 0, q = 0, r = 1;
#pragma unroll 10
        for (int step = 0; step < 30; step++) {
            const bool odd = g & 1, swap = odd && delta > 0;
            const u32 old_f = f, old_u = u, old_v = v;
            // The integer multiplier is idle in this loop, so multiplying by the sign is cheaper than a selection.
            const u32 sign = swap ? -1 : odd;
            f = swap ? g : f, u = 2 * (swap ? q : u), v = 2 * (swap ? r : v), delta = 2 + (swap ? -delta : delta);
            g = (g + sign * old_f) >> 1, q += sign * old_u, r += sign * old_v;
        }
        return {int32_t(u), int32_t(v), int32_t(q), int32_t(r)};
    }
};

// 1 / x in Montgomery form, or zero if x is zero.
static __device__ __noinline__ Fp inverse(Fp x) {
    // 2^768 mod p. Starting e at this value makes the result come out in Montgomery form.
    const Fp r_squared = {{0x1c341746, 0xf4df1f34, 0x09d104f1, 0x0a76e6a6, 0x4c95b6d5, 0x8de5476c, 0x939d83c0,
                           0x67eb88a9, 0xb519952d, 0x9a793e85, 0x92cae3aa, 0x11988fe5}};
    Fp modulus;
#pragma unroll
    for (int i = 0; i < Fp::N; i++) modulus.limb[i] = BaseModulus::modulus(i);

    // Throughout, d x = f 2^768 and e x = g 2^768 mod p. In the end g is 0, and f is 1 or -1.
    const Signed30 p = Signed30::from(modulus);
    Signed30 f = p, g = Signed30::from(x), d = {}, e = Signed30::from(r_squared);
    for (int32_t delta = 1; !g.is_zero();) {
        const Transition t = Transition::of(delta, f.limb[0], g.limb[0]);
        // Computes (a d + b e) / 2^30 mod p. It first adds the multiple of p that makes the division exact. That factor
        // is at most 2^29 in size, so each iteration grows d or e by at most p / 2.
        const auto divide = [&](int32_t a, int32_t b) {
            const u32 low = u32(a) * u32(d.limb[0]) + u32(b) * u32(e.limb[0]);
            return Signed30::combine(a, d, b, e, int32_t(low * BaseModulus::INVERSE << 2) >> 2, p);
        };
        const Signed30 next_f = Signed30::combine(t.u, f, t.v, g, 0, p), next_d = divide(t.u, t.v);
        g = Signed30::combine(t.q, f, t.r, g, 0, p), e = divide(t.q, t.r);
        f = next_f, d = next_d;
    }
    while (!d.is_negative()) d.add(p, -1);
    while (d.is_negative()) d.add(p, 1);
    return f.is_negative() ? -d.to_field() : d.to_field();
}
