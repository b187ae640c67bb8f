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
};

struct Witness {
    const u64 *ones;
    VariableSet wide;
    const Fr *values;
};
