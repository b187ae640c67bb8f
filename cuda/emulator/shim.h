// CUDA's keywords and intrinsics for an ordinary compiler, so that the kernels run in driver.cpp.
// One thread runs at a time, so atomics are plain operations.
#pragma once

#include <algorithm>
#include <cstdint>

#define __device__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __shared__ static
#define KERNEL(name, Args, threads, blocks) extern "C" void name(const Args &args)

struct Dimensions {
    uint32_t x, y;
};
extern Dimensions threadIdx, blockIdx, blockDim;

void __syncthreads();
// A barrier for the whole block stands in for the warp's. That is right only if all warps take the same path.
inline void __syncwarp() { __syncthreads(); }

template <class T> T &dynamic_shared() {
    static T shared;
    return shared;
}

using std::max;
using std::min;

inline void prefetch(const void *) {}
template <class T> void start_copy(T &shared, const T &global) { shared = global; }
inline void finish_copies() {}
template <class T> T reread(const T &shared) { return shared; }
inline uint32_t __clz(uint32_t x) { return __builtin_clz(x); }
inline uint32_t __popcll(uint64_t x) { return __builtin_popcountll(x); }

inline uint32_t __brev(uint32_t x) {
    uint32_t reversed = 0;
    for (int bit = 0; bit < 32; bit++) reversed |= (x >> bit & 1) << (31 - bit);
    return reversed;
}

inline uint32_t __funnelshift_l(uint32_t low, uint32_t high, uint32_t by) {
    return (uint64_t(high) << 32 | low) << by >> 32;
}
inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t by) { return (uint64_t(high) << 32 | low) >> by; }

inline uint32_t atomicAdd(uint32_t *counter, uint32_t amount) { return (*counter += amount) - amount; }
inline void atomicMax(uint32_t *most, uint32_t value) { *most = max(*most, value); }
