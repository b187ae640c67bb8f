// The textbook bucket method, written to be short and not to be fast.
//
// Each byte of a scalar is the digit of one of 32 windows. The terms are dealt out to a number of lanes. A thread
// serves one window of one lane, and has 256 buckets of its own, so no two threads write to the same place.
#include <cstdint>

// An element of the base field, in Montgomery form.
struct Fp {
    uint32_t limb[12];
};

__device__ const Fp P = {{0xffffaaab, 0xb9feffff, 0xb153ffff, 0x1eabfffe, 0xf6b0f624, 0x6730d2a0,
                          0xf38512bf, 0x64774b84, 0x434bacd7, 0x4b1ba7b6, 0x397fe69a, 0x1a0111ea}};
// 2^384 mod p
__device__ const Fp ONE = {{0x0002fffd, 0x76090000, 0xc40c0002, 0xebf4000b, 0x53c758ba, 0x5f489857,
                            0x70525745, 0x77ce5853, 0xa256ec6d, 0x5c071a97, 0xfa80e493, 0x15f65ec3}};
// -1/p mod 2^32
constexpr uint32_t P_FACTOR = 0xfffcfffd;

// a + sign * b, modulo 2^384. The top bit of the result is set if the result is negative.
__device__ Fp add_limbs(Fp a, const Fp &b, int sign) {
    int64_t carry = 0;
    for (int i = 0; i < 12; i++, carry >>= 32) a.limb[i] = carry += a.limb[i] + int64_t(b.limb[i]) * sign;
    return a;
}

__device__ Fp operator-(const Fp &a, const Fp &b) {
    const Fp difference = add_limbs(a, b, -1);
    return add_limbs(difference, P, difference.limb[11] >> 31);
}

__device__ Fp operator+(const Fp &a, const Fp &b) { return add_limbs(a, b, 1) - P; }

// Montgomery multiplication. Each round adds a * b[i], and a multiple of p that clears the lowest limb.
__device__ __noinline__ Fp operator*(Fp a, Fp b) {
    Fp sum = {};
    for (int i = 0; i < 12; i++) {
        uint64_t product = uint64_t(a.limb[0]) * b.limb[i] + sum.limb[0];
        const uint32_t factor = uint32_t(product) * P_FACTOR;
        uint64_t reduced = uint64_t(factor) * P.limb[0] + uint32_t(product);
        for (int j = 1; j < 12; j++) {
            product = uint64_t(a.limb[j]) * b.limb[i] + sum.limb[j] + (product >> 32);
            reduced = uint64_t(factor) * P.limb[j] + uint32_t(product) + (reduced >> 32);
            sum.limb[j - 1] = reduced;
        }
        sum.limb[11] = (product >> 32) + (reduced >> 32);
    }
    return sum - P;
}

// x^(p - 2), which is 1/x, or 0 for 0.
__device__ Fp inverse(const Fp &x) {
    Fp exponent = P, power = ONE;
    exponent.limb[0] -= 2;
    for (int bit = 380; bit >= 0; bit--) power = power * power * (exponent.limb[bit / 32] >> bit % 32 & 1 ? x : ONE);
    return power;
}

__device__ Fp times_3(const Fp &x) { return x + x + x; }
// Multiplies by 3b, which is 12 for the curve y^2 = x^3 + 4.
__device__ Fp times_12(const Fp &x) { return times_3(x + x + x + x); }

struct Affine {
    Fp x, y;
};

// The point (x / z, y / z). Infinity is (0, 1, 0).
struct Point {
    Fp x, y, z;
};

// The complete formulas of Renes, Costello and Batina (2016), so equal and opposite points need no special case.
__device__ __noinline__ Point operator+(const Point &a, const Point &b) {
    const Fp xx = a.x * b.x, yy = a.y * b.y, zz = a.z * b.z;
    const Fp xy = (a.x + a.y) * (b.x + b.y) - xx - yy;
    const Fp yz = (a.y + a.z) * (b.y + b.z) - yy - zz;
    const Fp xz = times_12((a.x + a.z) * (b.x + b.z) - xx - zz);
    const Fp plus = yy + times_12(zz), minus = yy - times_12(zz);
    return {xy * minus - yz * xz, plus * minus + times_3(xx) * xz, yz * plus + times_3(xx) * xy};
}

// The argument of every kernel. lib.rs has the same struct.
struct Job {
    const Affine *bases;
    const uint8_t (*scalars)[32];
    Point (*buckets)[256];
    uint32_t threads;
    // The range of terms that one launch of `fill_buckets` adds.
    uint32_t first, end;
};

__device__ uint32_t this_thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Adds each term's base to the bucket of its digit. The first launch clears the buckets.
extern "C" __global__ void fill_buckets(Job job) {
    Point *buckets = job.buckets[this_thread()];
    for (int digit = 0; job.first == 0 && digit < 256; digit++) buckets[digit] = {{}, ONE, {}};
    for (uint32_t term = job.first + this_thread() / 32; term < job.end; term += job.threads / 32)
        if (const uint8_t digit = job.scalars[term][this_thread() % 32])
            buckets[digit] = buckets[digit] + Point{job.bases[term].x, job.bases[term].y, ONE};
}

// Leaves a thread's share of the MSM in its bucket 0: the sum of digit * bucket, times 256^window.
extern "C" __global__ void sum_buckets(Job job) {
    Point *buckets = job.buckets[this_thread()];
    Point from_here_up = buckets[0], sum = buckets[0];
    for (int digit = 255; digit > 0; digit--) {
        from_here_up = from_here_up + buckets[digit];
        sum = sum + from_here_up;
    }
    for (uint32_t bit = 0; bit < 8 * (this_thread() % 32); bit++) sum = sum + sum;
    buckets[0] = sum;
}

// Adds the second half of the threads' shares to the first half. The host halves `threads` for each launch. The last
// launch has one thread, which also converts the sum to affine coordinates.
extern "C" __global__ void add_halves(Job job) {
    Point &sum = job.buckets[this_thread()][0];
    sum = sum + job.buckets[this_thread() + job.threads][0];
    if (job.threads > 1) return;
    const Fp scale = inverse(sum.z);
    sum = {sum.x * scale, sum.y * scale, ONE};
}
