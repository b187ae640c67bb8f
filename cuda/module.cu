// Every kernel, as the one module that the backend embeds.
#include "butterflies.cu"
#include "fixed_base.cu"
#include "matrices.cu"
#include "msm_affine.cu"
#include "msm_digits.cu"
#include "msm_sort.cu"
#include "msm_sum.cu"
#include "ntt.cu"
