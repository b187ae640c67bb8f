// Points of y^2 = x^3 + b, over Fp for G1 and over Fp2 for G2.
#pragma once

#include "fp2.cuh"

template <class F> struct Affine {
    F x, y;
};

// The point (x / zz, y / zzz), where zz^3 = zzz^2. It is at infinity if zz = 0, so zeroed memory is a valid point. The
// formulas are Sutherland's madd-2008-s, add-2008-s and dbl-2008-s-1, combined here so that equal and opposite points
// work too.
template <class F> struct Xyzz {
    F x, y, zz, zzz;

    // Adds a finite point.
    INLINE void add(const Affine<F> &point) {
        if (zz.is_zero())
            *this = {point.x, point.y, F::one(), F::one()};
        else
            add_scaled(point.x * zz, point.y * zzz);
    }

    INLINE void add(const Xyzz &point) {
        if (zz.is_zero()) {
            *this = point;
        } else if (!point.zz.is_zero()) {
            const F other_x = point.x * zz, other_y = point.y * zzz;
            *this = {x * point.zz, y * point.zzz, zz * point.zz, zzz * point.zzz};
            add_scaled(other_x, other_y);
        }
    }

    // Infinity becomes all zeros.
    INLINE Affine<F> to_affine() const {
        const F zzz_inverse = inverse(zzz);
        return {x * (zz * zzz_inverse).square(), y * zzz_inverse};
    }

  private:
    // Adds the point (other_x / zz, other_y / zzz), which shares this point's denominators.
    INLINE void add_scaled(const F &other_x, const F &other_y) {
        // The slope is r / p. For opposite points p stays zero, and so the sum's zz is zero.
        F p = other_x - x, r = other_y - y;
        const bool tangent = p.is_zero() && r.is_zero();
        if (tangent) {
            const F xx = x.square();
            p = y + y;
            r = xx + xx + xx;
        }
        const SharedFactor<F> pp(p.square());
        const F ppp = pp * p, q = pp * x;
        zz = pp * zz;
        zzz = zzz * ppp;
        x = r.square() - q - q;
        if (!tangent) x = x - ppp;
        y = dot(r, q - x, -y, ppp);
    }
};
