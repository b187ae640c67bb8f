#pragma once

#include <cstdint>

using KernelFunction = void (*)(const void *args);

// Only one grid can run at a time.
void run_grid(KernelFunction function, const void *args, uint32_t columns, uint32_t rows, uint32_t threads);
