// Compiles the kernels of backends/minimal-cuda into the emulator. They take their argument by value, and the emulator
// passes it by reference, so each is renamed and wrapped.
#include "shim.h"

#define __global__
#define fill_buckets fill_buckets_by_value
#define sum_buckets sum_buckets_by_value
#define add_halves add_halves_by_value
namespace example {
#include "../../backends/minimal-cuda/src/msm.cu"
}
#undef fill_buckets
#undef sum_buckets
#undef add_halves

KERNEL(fill_buckets, example::Job, 64, 1) { example::fill_buckets_by_value(args); }
KERNEL(sum_buckets, example::Job, 64, 1) { example::sum_buckets_by_value(args); }
KERNEL(add_halves, example::Job, 64, 1) { example::add_halves_by_value(args); }
