// The ABI's sets of variables and packed witnesses, on the device.
#pragma once

#include "field.cuh"

struct VariableSet {
    const u64 *words;
    const u32 *ranks;

    INLINE bool contains(u32 variable) const { return words[variable / 64] >> variable % 64 & 1; }

    // The number of members before `variable`.
    INLINE u32 position(u32 variable) const {
        return ranks[variable / 64] + __popcll(words[variable / 64] & ((u64(1) << variable % 64) - 1));
    }

    // The variable that is the set's member number `position`. It is found by binary search, first among the set's
    // `count` words and then among one word's bits.
    INLINE u32 member(u32 position, u32 count) const {
        u32 word = 0, bit = 0;
        for (; count > 1; count -= count / 2)
            if (ranks[word + count / 2] <= position) word += count / 2;
        const u64 members = words[word];
        const u32 before = position - ranks[word];
#pragma unroll
        for (u32 step = 32; step > 0; step /= 2)
            if (__popcll(members << (64 - bit - step)) <= before) bit += step;
        return 64 * word + bit;
    }
};

struct Witness {
    const u64 *ones;
    VariableSet wide;
    const Fr *values;
};
