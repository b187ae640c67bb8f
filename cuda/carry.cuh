// Chains of additions and multiplications through the carry flag.
//
// On the device the flag is the hardware's, and nothing else may set it in the middle of a chain.
// ptxas fuses a `mad_low` and the `mad_high` that follows it into one 64-bit multiply-add.
#pragma once

#include "kernel.cuh"

struct CarryChain {
    // Whether the chain has begun. Loops are unrolled, so this is known at compile time.
    bool begun = false;

#ifdef __CUDA_ARCH__
#define STEP(operation, suffix, operands, ...)                                                                         \
    u32 result;                                                                                                        \
    if (begun)                                                                                                         \
        asm volatile(operation "c" suffix ".cc.u32 %0, " operands ";" : "=r"(result) : __VA_ARGS__);                   \
    else                                                                                                               \
        asm volatile(operation suffix ".cc.u32 %0, " operands ";" : "=r"(result) : __VA_ARGS__);                       \
    begun = true;                                                                                                      \
    return result

    INLINE u32 add(u32 a, u32 b) { STEP("add", "", "%1, %2", "r"(a), "r"(b)); }
    INLINE u32 sub(u32 a, u32 b) { STEP("sub", "", "%1, %2", "r"(a), "r"(b)); }
    INLINE u32 mad_low(u32 a, u32 b, u32 c) { STEP("mad", ".lo", "%1, %2, %3", "r"(a), "r"(b), "r"(c)); }
    INLINE u32 mad_high(u32 a, u32 b, u32 c) { STEP("mad", ".hi", "%1, %2, %3", "r"(a), "r"(b), "r"(c)); }
#undef STEP
#else
    u32 flag = 0;

    INLINE u32 step(u64 wide) {
        flag = wide >> 32 & 1;
        return u32(wide);
    }
    INLINE u32 add(u32 a, u32 b) { return step(u64(a) + b + flag); }
    INLINE u32 sub(u32 a, u32 b) { return step(u64(a) - b - flag); }
    INLINE u32 mad_low(u32 a, u32 b, u32 c) { return add(a * b, c); }
    INLINE u32 mad_high(u32 a, u32 b, u32 c) { return add(u32(u64(a) * b >> 32), c); }
#endif

    // Ends a chain of subtractions: all ones if it borrowed, and else zero.
    INLINE u32 borrowed() { return sub(0, 0); }
};

// Adds b to a, unless `condition` is zero. For up to eight limbs, the compiler emits predicated additions.
template <int N> INLINE void add_if(u32 condition, u32 (&a)[N], const u32 (&b)[N]) {
    if (!condition) return;
    CarryChain chain;
#pragma unroll
    for (int i = 0; i < N; i++) a[i] = chain.add(a[i], b[i]);
}

#ifdef __CUDA_ARCH__
// For twelve limbs the compiler would emit a branch, which is slower. So this overload predicates them explicitly.
INLINE void add_if(u32 condition, u32 (&a)[12], const u32 (&b)[12]) {
#define STEP(a, b) "@p addc.cc.u32 %" #a ", %" #a ", %" #b ";"
#define FOUR(access, x, i) access(x[i]), access(x[i + 1]), access(x[i + 2]), access(x[i + 3])
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %24, 0; @p add.cc.u32 %0, %0, %12;"     //
                 STEP(1, 13) STEP(2, 14) STEP(3, 15) STEP(4, 16) STEP(5, 17) STEP(6, 18) //
                 STEP(7, 19) STEP(8, 20) STEP(9, 21) STEP(10, 22) STEP(11, 23) "}"
                 : FOUR("+r", a, 0), FOUR("+r", a, 4), FOUR("+r", a, 8)
                 : FOUR("r", b, 0), FOUR("r", b, 4), FOUR("r", b, 8), "r"(condition));
#undef FOUR
#undef STEP
}
#endif
