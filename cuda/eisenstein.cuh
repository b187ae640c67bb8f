// Scalars as Eisenstein integers, for the method of Gallant, Lambert and Vanstone.
//
// With z the curve's parameter, u = z^2 is a sixth root of unity modulo r. Multiplying a point by u costs one field
// multiplication. So a scalar is written as a + b u, where a and b have 128 bits. That number is then written in base
// 8, with digits that have the form a + b u too. Multiplication by the units u^0 to u^5 divides the 63 nonzero digits
// into 11 classes, so a table needs only one multiple of the point for each class.
#pragma once

#include "field.cuh"

constexpr u32 DIGIT_BITS = 3, BASE = 1 << DIGIT_BITS, CLASSES = 11;

// The digit a + b u. It equals u^unit times the first digit of class `class_index`.
struct alignas(4) Digit {
    int8_t a, b;
    uint8_t class_index, unit;

    INLINE bool is_zero() const { return a == 0 && b == 0; }
};

struct DigitSet {
    // The first digit of class i is the first digit of class i - 1, plus u^steps[i]. Class 0 starts from zero.
    uint8_t steps[CLASSES] = {0, 1, 5, 0, 0, 2, 1, 3, 4, 2, 1};
    // For each pair of remainders (a mod 8, b mod 8), a digit of least norm.
    Digit by_remainders[BASE][BASE] = {};

    constexpr DigitSet() {
        // u^2 = u - 1
        const auto times_u = [](Digit d) { return Digit{int8_t(-d.b), int8_t(d.a + d.b), d.class_index, ++d.unit}; };
        Digit first = {};
        for (; first.class_index < CLASSES; first.class_index++) {
            Digit step = {1, 0, 0, 0};
            while (step.unit < steps[first.class_index]) step = times_u(step);
            first.a += step.a, first.b += step.b;
            for (Digit d = first; d.unit < 6; d = times_u(d)) by_remainders[d.a & (BASE - 1)][d.b & (BASE - 1)] = d;
        }
    }
};

__device__ constexpr DigitSet DIGITS;

// A scalar's digits, the least significant first.
struct Recoded {
    // The last place holds only the final carry.
    static constexpr u32 PLACES = 128 / DIGIT_BITS + 2;

    INLINE explicit Recoded(const Fr &integer) {
        auto [b, a] = divide_by_u(integer);
        int carry_a = 0, carry_b = 0;
#pragma unroll 1
        for (Digit &digit : digits) {
            const int low_a = int(a % BASE) + carry_a, low_b = int(b % BASE) + carry_b;
            digit = DIGITS.by_remainders[low_a & (BASE - 1)][low_b & (BASE - 1)];
            carry_a = (low_a - digit.a) >> DIGIT_BITS, carry_b = (low_b - digit.b) >> DIGIT_BITS;
            a /= BASE, b /= BASE;
        }
    }

    INLINE Digit operator[](u32 place) const { return digits[place]; }

  private:
    using u128 = unsigned __int128;
    struct Division {
        u128 quotient, remainder;
    };

    // Long division, one bit at a time. It takes about as long as a few field multiplications.
    static INLINE Division divide_by_u(const Fr &k) {
        constexpr u128 U = u128(0xd201000000010000) * 0xd201000000010000;
        u128 quotient = 0, remainder = 0;
        for (int i = 3; i >= 0; i--) remainder = remainder << 32 | k.limb[i + 4], quotient = quotient << 32 | k.limb[i];
        for (int bit = 0; bit < 128; bit++) {
            const bool overflows = remainder >> 127;
            remainder = remainder << 1 | quotient >> 127, quotient <<= 1;
            if (overflows || remainder >= U) remainder -= U, quotient |= 1;
        }
        return {quotient, remainder};
    }

    Digit digits[PLACES];
};
