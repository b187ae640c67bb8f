// G2's field of coordinates, Fp[u] / (u^2 + 1).
#pragma once

#include "inverse.cuh"
#include "products.cuh"

struct Fp2 {
    Fp c0, c1;

    static INLINE Fp2 zero() { return {}; }
    static INLINE Fp2 one() { return {Fp::one(), Fp::zero()}; }
    INLINE bool is_zero() const { return c0.is_zero() && c1.is_zero(); }

    friend INLINE Fp2 operator+(const Fp2 &a, const Fp2 &b) { return {a.c0 + b.c0, a.c1 + b.c1}; }
    friend INLINE Fp2 operator-(const Fp2 &a, const Fp2 &b) { return {a.c0 - b.c0, a.c1 - b.c1}; }
    INLINE Fp2 operator-() const { return {-c0, -c1}; }

    friend INLINE Fp2 operator*(const Fp2 &a, const Fp2 &b) { return product(a, b); }

    friend INLINE Fp2 dot(const Fp2 &a, const Fp2 &b, const Fp2 &c, const Fp2 &d) { return a * b + c * d; }

    INLINE Fp2 square() const { return {call_product(c0 + c1, c0 - c1), call_product(c0 + c0, c1)}; }

    friend INLINE Fp2 inverse(const Fp2 &a) {
        const Fp scale = inverse(call_product(a.c0, a.c0) + call_product(a.c1, a.c1));
        return {call_product(a.c0, scale), call_product(-a.c1, scale)};
    }

  private:
    // A real call, because with its multiplications inlined, one point addition in G2 would overflow the instruction
    // cache.
    static __device__ __noinline__ Fp call_product(Fp a, Fp b) { return a * b; }

    // Karatsuba's three products, with two reductions.
    static __device__ __noinline__ Fp2 product(Fp2 a, Fp2 b) {
        const Unreduced real(a.c0, b.c0), imaginary(a.c1, b.c1);
        const Unreduced all(integer_sum(a.c0, a.c1), integer_sum(b.c0, b.c1));
        return {(real - imaginary).reduce_signed(), (all - real - imaginary).reduce()};
    }
};
