// What every kernel file needs. Each kernel takes one struct, which backends/cuda/src/driver/kernels.rs
// mirrors. The same source also compiles for the host, under emulator/shim.h.
#pragma once

#include <cstdint>

using u32 = uint32_t;
using u64 = uint64_t;

#define INLINE __device__ __forceinline__

// Sixteen bytes, which a thread loads or stores with one instruction. A Quad may alias a value of any type.
struct __attribute__((aligned(16), may_alias)) Quad {
    u32 limb[4];
};

#ifdef __CUDACC__
// Declares a kernel whose blocks have at most `threads` threads. The compiler limits its registers so that `blocks`
// blocks fit on one multiprocessor.
#define KERNEL(name, Args, threads, blocks)                                                                            \
    extern "C" __global__ void __launch_bounds__(threads, blocks) name(const __grid_constant__ Args args)

// A block's dynamic shared memory, whose size the launch sets. It can exceed the 48 KiB that a kernel may declare.
template <class T> INLINE T &dynamic_shared() {
    extern __shared__ __align__(128) Quad quads[];
    return *reinterpret_cast<T *>(quads);
}

INLINE void prefetch(const void *address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Starts an asynchronous copy of a word or a quad from global to shared memory, bypassing the registers. Turing has no
// such instruction, so there the copy is synchronous.
template <class T> INLINE void start_copy(T &shared, const T &global) {
#if __CUDA_ARCH__ >= 800
    const u32 address = __cvta_generic_to_shared(&shared);
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(&global), "n"(sizeof(T)) : "memory");
#else
    shared = global;
#endif
}

// Reads shared memory with a volatile load, so that the compiler cannot keep an earlier read in registers.
INLINE Quad reread(const Quad &shared) {
    Quad q;
    asm volatile("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q.limb[0]), "=r"(q.limb[1]), "=r"(q.limb[2]), "=r"(q.limb[3])
                 : "r"(u32(__cvta_generic_to_shared(&shared))));
    return q;
}

// Waits for the copies that this thread has started with `start_copy`.
INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
#endif

// Prefetches a value into the L2 cache: the lines of its first and last bytes.
template <class T> INLINE void prefetch_all(const T *value) {
    prefetch(value);
    prefetch(reinterpret_cast<const char *>(value + 1) - 1);
}

// This thread's number in a grid of one dimension, or in its row of a grid of two.
INLINE u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
