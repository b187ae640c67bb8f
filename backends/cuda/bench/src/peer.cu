// sppark's MSM and NTT on data that is already on the card. Each function returns whether it succeeded, and writes the
// duration of each repeat to `milliseconds`.
#include <chrono>

#include <ff/bls12-381.hpp>

#include <ec/jacobian_t.hpp>
#include <ec/xyzz_t.hpp>

using point_t = jacobian_t<fp_t>;
using bucket_t = xyzz_t<fp_t>;
using affine_t = bucket_t::affine_t;
using scalar_t = fr_t;

#include <msm/pippenger.cuh>
#include <ntt/ntt.cuh>

#ifndef __CUDA_ARCH__
template <class Work> static void repeat(double *milliseconds, size_t repeats, Work work) {
    for (size_t i = 0; i < repeats; i++) {
        const auto start = std::chrono::steady_clock::now();
        work();
        milliseconds[i] = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
    }
}

extern "C" bool peer_msm(point_t *sum, const affine_t *points, const scalar_t *scalars, size_t count,
                         double *milliseconds, size_t repeats) try {
    const gpu_t &gpu = select_gpu();
    msm_t<bucket_t, point_t, affine_t, scalar_t> msm{points, count};
    gpu_ptr_t<scalar_t> on_card{static_cast<scalar_t *>(gpu.Dmalloc(count * sizeof(scalar_t)))};
    gpu.HtoD(&on_card[0], scalars, count);
    gpu.sync();
    bool worked = true;
    const affine_t *preloaded = nullptr;
    repeat(milliseconds, repeats, [&] { worked &= msm.invoke(*sum, preloaded, count, on_card).code == 0; });
    return worked;
} catch (...) {
    return false;
}

// Transforms from natural order into bit-reversed order. `values` receives the result of a first, untimed transform.
extern "C" bool peer_ntt(scalar_t *values, uint32_t bits, double *milliseconds, size_t repeats) try {
    const gpu_t &gpu = select_gpu();
    stream_t &stream = gpu;
    dev_ptr_t<scalar_t> on_card{size_t(1) << bits};
    const auto transform = [&] {
        NTT::Base_dev_ptr(stream, &on_card[0], bits, NTT::InputOutputOrder::NR, NTT::Direction::forward,
                          NTT::Type::standard);
        stream.sync();
    };
    stream.HtoD(&on_card[0], values, size_t(1) << bits);
    transform();
    stream.DtoH(values, &on_card[0], size_t(1) << bits);
    stream.sync();
    repeat(milliseconds, repeats, transform);
    return true;
} catch (...) {
    return false;
}
#endif
