# shellcheck shell=bash
# The environment in which crates that depend on sppark build. They share a target folder, target/apart.

CUDA_LIBRARY_PATH=$(scripts/cuda-toolkit)
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export release=$target/release CARGO_TARGET_DIR=$target/apart CUDA_LIBRARY_PATH PATH=$CUDA_LIBRARY_PATH/bin:$PATH
export LIBRARY_PATH=$CUDA_LIBRARY_PATH/lib:$CUDA_LIBRARY_PATH/lib64${LIBRARY_PATH:+:$LIBRARY_PATH}
# Each architecture costs sppark minutes, so PROOFBAY_SPPARK_ARCHS can narrow its builds alone.
export PROOFBAY_SPPARK_ARCHS=${PROOFBAY_SPPARK_ARCHS:-${PROOFBAY_CUDA_ARCHS:-}}
if [[ -n $PROOFBAY_SPPARK_ARCHS ]]; then
    # Cargo watches CXXFLAGS, and so builds again when the list changes.
    export NVCC=$PWD/scripts/lib/nvcc CXXFLAGS="${CXXFLAGS:-} -DARCHS_${PROOFBAY_SPPARK_ARCHS//[, ]/_}"
else
    # sppark has no code of its own for Hopper.
    export NVCC_APPEND_FLAGS=${NVCC_APPEND_FLAGS--gencode=arch=compute_90,code=sm_90}
fi
