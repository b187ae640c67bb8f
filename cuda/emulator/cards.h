// The cards that the emulator can pose as, from NVIDIA's data sheets.
#pragma once

#include <cstddef>

struct Model {
    const char *id, *name;
    int architecture, multiprocessors, bus_bits;
    size_t memory_mib;
    int threads_per_multiprocessor;
};

constexpr Model MODELS[] = {
    // With one multiprocessor, small MSMs take the paths that large ones take on a real card.
    {"tiny", "Emulated card", 90, 1, 1, 16384, 2048},
    {"2080ti", "Emulated GeForce RTX 2080 Ti", 75, 68, 352, 11264, 1024},
    {"3080", "Emulated GeForce RTX 3080", 86, 68, 320, 10240, 1536},
    {"3090", "Emulated GeForce RTX 3090", 86, 82, 384, 24576, 1536},
    {"1080ti", "Emulated GeForce GTX 1080 Ti", 61, 28, 352, 11264, 2048},
};
