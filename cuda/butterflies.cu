// NTT butterflies over curve points, for making keys. Nearly all of a butterfly's time is one scalar multiplication.
#include "curve.cuh"
#include "eisenstein.cuh"

// Fp, with its multiplications as function calls. If they were inlined, one iteration of the scalar multiplication's
// loop would overflow the instruction cache.
struct CompactFp : Fp {
    CompactFp() = default;
    INLINE CompactFp(const Fp &x) : Fp(x) {}

    friend INLINE CompactFp operator*(const CompactFp &a, const CompactFp &b) { return call_product(a, b); }
    INLINE CompactFp square() const { return call_square(*this); }

  private:
    static __device__ __noinline__ Fp call_product(Fp a, Fp b) { return a * b; }
    static __device__ __noinline__ Fp call_square(Fp a) { return a.square(); }
};

// The field type in which the kernel computes. Fp2 needs no wrapper, because its multiplications are already calls.
template <class F> struct Compact { using Field = F; };
template <> struct Compact<Fp> { using Field = CompactFp; };

// (x s^2, y s^3)
template <class F> INLINE Affine<F> scaled(const Affine<F> &point, const F &s) {
    const F ss = s.square();
    return {point.x * ss, point.y * (ss * s)};
}

// The point (x / z^2, y / z^3). Doubling is a third cheaper in this form than in XYZZ.
template <class F> struct Jacobian {
    F x, y, z;

    // The slope is 3 x^2 / 2 y.
    INLINE void double_in_place() {
        const auto twice = [](const F &value) -> F { return value + value; };
        const F xx = x.square(), slope = twice(xx) + xx, yy2 = twice(y.square()), yy4 = twice(yy2), d = x * yy4;
        z = twice(y) * z;
        x = slope.square() - d - d;
        y = dot(slope, d - x, -yy2, yy4);
    }

    // Adds a finite point, along the slope r / (p z). Returns p, the factor by which z has been multiplied. Returns
    // zero in the special cases: this point was at infinity, or was equal or opposite to the other.
    INLINE F add(const Affine<F> &point) {
        if (z.is_zero()) {
            *this = {point.x, point.y, F::one()};
            return {};
        }
        const Affine<F> other = scaled(point, z);
        const F p = other.x - x, r = other.y - y;
        if (p.is_zero() && r.is_zero()) {
            double_in_place();
            return {};
        }
        const F pp = p.square(), ppp = pp * p, q = pp * x;
        z = z * p;
        x = r.square() - ppp - q - q;
        y = dot(r, q - x, -y, ppp);
        return p;
    }
};

// Multiplies the point by u^unit, with u as in eisenstein.cuh. u times (x, y) is (beta x, -y). The three cube roots of
// unity add up to zero, so beta^2 x is -(beta x + x).
template <class F> INLINE Affine<F> times_unit(Affine<F> point, u32 unit, const F &beta) {
    if (unit % 3 > 0) {
        const F beta_x = point.x * beta;
        point.x = unit % 3 == 1 ? beta_x : F(-(beta_x + point.x));
    }
    if (unit % 2) point.y = -point.y;
    return point;
}

// Fills `table` with the point's multiple for each class of digits. All entries are scaled to one z, which is returned.
// No formula here uses the curve's constant b. So the entries can be added as if they were affine, which saves an
// inversion, provided that the final sum's z is then multiplied by the returned z.
template <class F> INLINE F fill_table(Affine<F> *table, const Affine<F> &point, const F &beta) {
    F ratios[CLASSES], scale = F::one();
    Jacobian<F> sum = {};
#pragma unroll 1
    for (u32 i = 0; i < CLASSES; i++) {
        ratios[i] = sum.add(times_unit(point, DIGITS.steps[i], beta));
        table[i] = {sum.x, sum.y};
    }
#pragma unroll 1
    for (u32 i = CLASSES - 1; i > 0; i--) {
        scale = scale * ratios[i];
        table[i - 1] = scaled(table[i - 1], scale);
    }
    return sum.z;
}

template <class F> INLINE Jacobian<F> multiply(const Affine<F> &point, const Fr &scalar, const F &beta) {
    Affine<F> table[CLASSES];
    const F shared_z = fill_table(table, point, beta);
    const Recoded digits(scalar.to_integer());
    Jacobian<F> sum = {};
#pragma unroll 1
    for (int place = Recoded::PLACES - 1; place >= 0; place--) {
        const u32 doublings = sum.z.is_zero() ? 0 : DIGIT_BITS;
#pragma unroll 1
        for (u32 i = 0; i < doublings; i++) sum.double_in_place();
        const Digit digit = digits[place];
        if (!digit.is_zero()) sum.add(times_unit(table[digit.class_index], digit.unit, beta));
    }
    sum.z = sum.z * shared_z;
    return sum;
}

template <class Coordinate> struct Butterflies {
    using F = typename Compact<Coordinate>::Field;
    F beta;
    // The point at infinity is all zeros. No point of the curve has y = 0, so testing y is enough.
    Affine<F> *x, *y;
    const Fr *twiddles;
    u32 count;
};

// A thread owns one butterfly. Its inversion is a few percent of its work, so it is not batched.
template <class Coordinate> INLINE void butterflies(const Butterflies<Coordinate> &args) {
    using F = typename Compact<Coordinate>::Field;
    const u32 i = thread_index();
    if (i >= args.count) return;
    Jacobian<F> product = args.y[i].y.is_zero() ? Jacobian<F>() : multiply(args.y[i], args.twiddles[i], args.beta);
    const Affine<F> x = args.x[i];
    // The sum and the difference nearly always have the same z, so they share one inversion.
    F z = {}, z_inverse = {};
#pragma unroll 1
    for (int is_difference = 0; is_difference < 2; is_difference++, product.y = -product.y) {
        Jacobian<F> sum = product;
        if (!x.y.is_zero()) sum.add(x);
        if (!(sum.z - z).is_zero()) z = sum.z, z_inverse = inverse(z);
        (is_difference ? args.y : args.x)[i] = scaled<F>({sum.x, sum.y}, z_inverse);
    }
}

KERNEL(butterflies_g1, Butterflies<Fp>, 128, 3) { butterflies(args); }
KERNEL(butterflies_g2, Butterflies<Fp2>, 128, 2) { butterflies(args); }
