// What every kernel file needs. Each kernel takes one struct, which backends/cuda/src/kernels.rs
// mirrors. The same source also compiles for the host, under emulator/shim.h.
#pragma once

#include <cstdint>

using u32 = uint32_t;
using u64 = uint64_t;

#define INLINE __device__ __forceinline__

#ifdef __CUDACC__
// Declares a kernel for blocks of at most `threads`, of which `blocks` must fit a multiprocessor.
#define KERNEL(name, Args, threads, blocks)                                                                            \
    extern "C" __global__ void __launch_bounds__(threads, blocks) name(const __grid_constant__ Args args)

INLINE void prefetch(const void *address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }
#endif

// Prefetches a value into the L2 cache: the lines of its first and last bytes.
template <class T> INLINE void prefetch_all(const T *value) {
    prefetch(value);
    prefetch(reinterpret_cast<const char *>(value + 1) - 1);
}

// This thread's number in a grid of one dimension, or in its row of a grid of two.
INLINE u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
