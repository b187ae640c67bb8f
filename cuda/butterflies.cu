// Butterflies over G1, from which a key is derived. Nearly all their time goes to one scalar multiplication.
#include "curve.cuh"

using u128 = unsigned __int128;

// Fp, with its products as calls. Inlined, one turn of the multiplication would overflow the instruction cache.
struct CompactFp : Fp {
    CompactFp() = default;
    INLINE CompactFp(const Fp &x) : Fp(x) {}

    friend INLINE CompactFp operator*(const CompactFp &a, const CompactFp &b) { return call_product(a, b); }
    INLINE CompactFp square() const { return call_square(*this); }

  private:
    static __device__ __noinline__ Fp call_product(Fp a, Fp b) { return a * b; }
    static __device__ __noinline__ Fp call_square(Fp a) { return a.square(); }
};

template <> struct SharedFactor<CompactFp> : SharedFactor<Fp> {
    INLINE explicit SharedFactor(const Fp &a) : SharedFactor<Fp>(a) {}
};

// The point (x / z^2, y / z^3). Doubling is a third cheaper in this form than in XYZZ.
struct Jacobian {
    CompactFp x, y, z;

    INLINE explicit Jacobian(const Xyzz<CompactFp> &p) : x(p.x * p.zz), y(p.y * p.zzz), z(p.zz) {}

    INLINE Xyzz<CompactFp> to_xyzz() const {
        const CompactFp zz = z.square();
        return {x, y, zz, zz * z};
    }

    // The slope is 3 x^2 / 2 y.
    INLINE void double_in_place() {
        const auto twice = [](const Fp &value) -> CompactFp { return value + value; };
        const CompactFp xx = x.square(), slope = twice(xx) + xx, yy2 = twice(y.square()), yy4 = twice(yy2), d = x * yy4;
        z = twice(y) * z;
        x = slope.square() - d - d;
        y = dot(slope, d - x, -yy2, yy4);
    }
};

constexpr u32 WINDOW = 4, MULTIPLES = 1 << (WINDOW - 1), WINDOWS = 128 / WINDOW;

// An integer of 128 bits as signed digits. Adding 8 to every digit makes them plain ones.
struct SignedDigits {
    u128 biased;
    bool carry;

    INLINE explicit SignedDigits(u128 value) : biased(value + ~u128(0) / 15 * MULTIPLES), carry(biased < value) {}

    INLINE int operator[](u32 window) const {
        return window == WINDOWS ? carry : int(biased >> window * WINDOW & 15) - int(MULTIPLES);
    }
};

// The method of Gallant, Lambert and Vanstone: k = low + high z^2, where both halves have 128 bits, and z^2 times
// (x, y) is (beta x, -y). So the two halves share their doublings.
struct Halves {
    u128 low, high;

    // Long division, a bit at a time. It takes as long as a few products.
    INLINE explicit Halves(const Fr &k) : low(0), high(0) {
        constexpr u128 Z_SQUARED = u128(0xd201000000010000) * 0xd201000000010000;
        for (int i = 3; i >= 0; i--) low = low << 32 | k.limb[i + 4], high = high << 32 | k.limb[i];
        for (int bit = 0; bit < 128; bit++) {
            const bool overflows = low >> 127;
            low = low << 1 | high >> 127, high <<= 1;
            if (overflows || low >= Z_SQUARED) low -= Z_SQUARED, high |= 1;
        }
    }
};

// The first multiples of a finite point, made affine with one inversion.
INLINE void fill_table(Affine<CompactFp> *table, const Affine<CompactFp> &point) {
    Xyzz<CompactFp> multiples[MULTIPLES], sum = {};
    CompactFp products[MULTIPLES], product = CompactFp::one();
#pragma unroll 1
    for (u32 i = 0; i < MULTIPLES; i++) {
        sum.add(point);
        multiples[i] = sum, products[i] = product, product = product * sum.zzz;
    }
    product = inverse(product);
#pragma unroll 1
    for (int i = MULTIPLES - 1; i >= 0; i--) {
        table[i] = multiples[i].to_affine(product * products[i]);
        product = product * multiples[i].zzz;
    }
}

INLINE Xyzz<CompactFp> multiply(const Affine<CompactFp> &point, const Fr &scalar, const CompactFp &beta) {
    Affine<CompactFp> table[MULTIPLES];
    fill_table(table, point);
    const Halves halves(scalar.to_integer());
    const SignedDigits low(halves.low), high(halves.high);
    Xyzz<CompactFp> sum = {};
    // One loop takes both halves in turn, since the compiler unrolls a loop of two whatever the pragma says.
#pragma unroll 1
    for (int turn = 2 * WINDOWS + 1; turn >= 0; turn--) {
        const bool is_high = turn % 2;
        if (const u32 doublings = sum.zz.is_zero() ? 0 : is_high * WINDOW) {
            Jacobian doubled(sum);
#pragma unroll 1
            for (u32 i = 0; i < doublings; i++) doubled.double_in_place();
            sum = doubled.to_xyzz();
        }
        const int digit = is_high ? -high[turn / 2] : low[turn / 2];
        if (digit == 0) continue;
        Affine<CompactFp> term = table[(digit < 0 ? -digit : digit) - 1];
        if (is_high) term.x = term.x * beta;
        if (digit < 0) term.y = -term.y;
        sum.add(term);
    }
    return sum;
}

struct Butterflies {
    CompactFp beta;
    // Infinity is all zeros. No point of the curve has a y of zero.
    Affine<CompactFp> *x, *y;
    const Fr *twiddles;
    u32 count;
};

// A thread owns one butterfly. Its two inversions are 4% of its work, so they are not batched.
KERNEL(butterflies, Butterflies, 128, 3) {
    const u32 i = thread_index();
    if (i >= args.count) return;
    Xyzz<CompactFp> product =
        args.y[i].y.is_zero() ? Xyzz<CompactFp>() : multiply(args.y[i], args.twiddles[i], args.beta);
    const Affine<CompactFp> x = args.x[i];
#pragma unroll 1
    for (int is_difference = 0; is_difference < 2; is_difference++, product.y = -product.y) {
        Xyzz<CompactFp> sum = product;
        if (!x.y.is_zero()) sum.add(x);
        (is_difference ? args.y : args.x)[i] = sum.to_affine();
    }
}
