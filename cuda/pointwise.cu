// The quotient's steps between the NTTs, and the making of their tables. A thread owns one element of x, so a
// warp's accesses are coalesced.
#include "ntt.cuh"

struct Pointwise {
    Fr constant;
    SplitTable table;
    Fr *x;
    const Fr *y;
    // The index of x[0] within its column, and the number of elements.
    u32 first, count;
};

KERNEL(expand_table, Pointwise, 256, 1) {
    if (const u32 k = thread_index(); k < args.count) args.x[k] = args.table[k];
}

KERNEL(store_factors, Pointwise, 256, 1) {
    StoredFactor *const stored = reinterpret_cast<StoredFactor *>(args.x);
    if (const u32 k = thread_index(); k < args.count) stored[k] = StoredFactor::of(args.table[k]);
}

KERNEL(move_to_coset, Pointwise, 256, 1) {
    if (const u32 k = thread_index(); k < args.count) args.x[k] = args.x[k] * (k == 0 ? args.constant : args.table[k]);
}

KERNEL(multiply, Pointwise, 256, 1) {
    if (const u32 k = thread_index(); k < args.count) args.x[k] = args.x[k] * args.y[k];
}

KERNEL(finish_quotient, Pointwise, 256, 1) {
    if (const u32 k = thread_index(); k < args.count)
        args.x[k] = args.x[k] * args.table[args.first + k] - args.y[k] * args.constant;
}

KERNEL(add, Pointwise, 256, 1) {
    if (const u32 k = thread_index(); k < args.count) args.x[k] = args.x[k] + Fr(args.y[k]);
}

KERNEL(subtract, Pointwise, 256, 1) {
    if (const u32 k = thread_index(); k < args.count) args.x[k] = args.x[k] - Fr(args.y[k]);
}
