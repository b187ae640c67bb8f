# shellcheck shell=bash
# The environment in which crates that depend on sppark build. They share a target folder, target/apart.

CUDA_LIBRARY_PATH=$(scripts/cuda-toolkit)
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export release=$target/release CARGO_TARGET_DIR=$target/apart CUDA_LIBRARY_PATH PATH=$CUDA_LIBRARY_PATH/bin:$PATH
export LIBRARY_PATH=$CUDA_LIBRARY_PATH/lib:$CUDA_LIBRARY_PATH/lib64${LIBRARY_PATH:+:$LIBRARY_PATH}
# sppark takes minutes to build for each architecture. PROOFBAY_SPPARK_ARCHS shortens the list for sppark only.
export PROOFBAY_SPPARK_ARCHS=${PROOFBAY_SPPARK_ARCHS:-${PROOFBAY_CUDA_ARCHS:-}}
if [[ -n $PROOFBAY_SPPARK_ARCHS ]]; then
    # The list also goes into CXXFLAGS, which Cargo watches, so that a changed list causes a rebuild.
    export NVCC=$PWD/scripts/lib/nvcc CXXFLAGS="${CXXFLAGS:-} -DARCHS_${PROOFBAY_SPPARK_ARCHS//[, ]/_}"
else
    # sppark's own build does not compile for Hopper, so add that architecture.
    export NVCC_APPEND_FLAGS=${NVCC_APPEND_FLAGS--gencode=arch=compute_90,code=sm_90}
fi
