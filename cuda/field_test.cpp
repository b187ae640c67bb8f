// Tests the multiplications of field.cuh, products.cuh and fp2.cuh, and the digits of eisenstein.cuh, on the host. The
// reference is plain shifting and adding. Limbs are mostly drawn from extreme values, because a dropped carry would
// show on only about one uniformly random operand in 2^32.
#include "emulator/shim.h"

#include <array>
#include <cstdio>
#include <cstring>
#include <random>

#include "eisenstein.cuh"
#include "fp2.cuh"

template <class M> struct Simple {
    using F = PrimeField<M>;

    // x + y, or x - y, as integers.
    static F combine(F x, const F &y, int sign) {
        int64_t carry = 0;
        for (int i = 0; i < M::N; i++, carry >>= 32) x.limb[i] = carry += x.limb[i] + sign * int64_t(y.limb[i]);
        return x;
    }

    static F modulus() {
        F p;
        for (int i = 0; i < M::N; i++) p.limb[i] = M::modulus(i);
        return p;
    }

    static bool is_reduced(const F &x) { return int32_t(combine(x, modulus(), -1).limb[M::N - 1]) < 0; }

    static F sum(const F &a, const F &b) {
        const F whole = combine(a, b, 1);
        return is_reduced(whole) ? whole : combine(whole, modulus(), -1);
    }

    // a b / 2^(32 N)
    static F product(const F &a, const F &b) {
        F x = F::zero();
        for (int bit = 0; bit < 32 * M::N; bit++) {
            if (b.limb[bit / 32] >> bit % 32 & 1) x = sum(x, a);
            if (x.limb[0] & 1) x = combine(x, modulus(), 1);
            for (int i = 0; i < M::N; i++) x.limb[i] = x.limb[i] >> 1 | (i + 1 < M::N ? x.limb[i + 1] << 31 : 0);
        }
        return x;
    }

    static F extreme(std::mt19937 &random) {
        for (F x;;) {
            for (int i = 0; i < M::N; i++) {
                const u32 choices[] = {0, 1, ~0u, ~0u, M::modulus(i), M::modulus(i) - 1, u32(random())};
                x.limb[i] = choices[random() % std::size(choices)];
            }
            if (x.limb[M::N - 1] <= M::modulus(M::N - 1) && is_reduced(x)) return x;
        }
    }
};

// The integer that a scalar's digits add up to. The table of multiples is built by the same steps as in the kernel.
Fr recombined(const Recoded &digits) {
    using S = Simple<ScalarModulus>;
    static const auto multiples = [] {
        const auto times_z = [](const Fr &x) {
            Fr product = {};
            for (int bit = 63; bit >= 0; bit--)
                product = S::sum(S::sum(product, product), 0xd201000000010000 >> bit & 1 ? x : Fr{});
            return product;
        };
        Fr units[6] = {{{1}}};
        for (int unit = 1; unit < 6; unit++) units[unit] = times_z(times_z(units[unit - 1]));
        std::array<Fr[6], CLASSES> sums;
        for (u32 i = 0; i < CLASSES; i++)
            for (int unit = 0; unit < 6; unit++)
                sums[i][unit] = S::sum(i > 0 ? sums[i - 1][unit] : Fr{}, units[(DIGITS.steps[i] + unit) % 6]);
        return sums;
    }();
    Fr sum = {};
    for (int place = Recoded::PLACES - 1; place >= 0; place--) {
        for (u32 bit = 0; bit < DIGIT_BITS; bit++) sum = S::sum(sum, sum);
        if (const Digit d = digits[place]; !d.is_zero()) sum = S::sum(sum, multiples[d.class_index][d.unit]);
    }
    return sum;
}

template <class M> int failures(const char *field) {
    using S = Simple<M>;
    using F = PrimeField<M>;
    std::mt19937 random(1);
    int failed = 0;
    for (int round = 0; round < 20000 && failed == 0; round++) {
        const auto check = [&](const char *what, const F &found, const F &expected) {
            if (std::memcmp(&found, &expected, sizeof(F)) == 0) return;
            std::printf("failed: %s in %s, round %d\n", what, field, round);
            failed++;
        };
        const F a = S::extreme(random), b = S::extreme(random), c = S::extreme(random);
        check("a + b", a + b, S::sum(a, b));
        check("a - b", S::sum(a - b, b), a);
        check("a * b", a * b, S::product(a, b));
        check("a shared factor", SharedFactor<F>(a) * b, S::product(a, b));
        check("to_integer", a.to_integer(), S::product(a, F{{1}}));
        F fraction = {};
        fraction.limb[M::N - 1] = b.limb[0];
        check("times_fraction", a.times_fraction(b.limb[0]), S::product(a, fraction));
        if constexpr (M::N == ScalarModulus::N) {
            check("a stored factor", StoredFactor::of(a) * b, S::product(a, b));
            check("Eisenstein digits", recombined(Recoded(a)), a);
        } else {
            const F loose = S::combine(a, S::modulus(), 1), also_loose = S::combine(b, S::modulus(), 1);
            check("loose factors", SharedFactor<F>(loose) * also_loose, S::product(a, b));
            check("a loose factor", loose * b, S::product(a, b));
            check("a loose square", loose.square(), S::product(a, a));
            check("inverse", S::product(inverse(a), a), a.is_zero() ? a : F::one());
            const Fp2 product = Fp2{a, b} * Fp2{c, a};
            check("the real part", S::sum(product.c0, S::product(b, a)), S::product(a, c));
            check("the imaginary part", product.c1, S::sum(S::product(a, a), S::product(b, c)));
            check("square", a.square(), S::product(a, a));
            check("dot", dot(a, b, c, c), S::sum(S::product(a, b), S::product(c, c)));
        }
    }
    return failed;
}

int main() { return failures<ScalarModulus>("Fr") + failures<BaseModulus>("Fp") > 0; }
