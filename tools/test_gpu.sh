#!/bin/bash
# The checks that need a GPU. `make test-cuda` builds what they run.
# usage: tools/test_gpu.sh BUILD_FOLDER
set -uo pipefail
cd "$(dirname "$0")/.."
bin=$1/bin

found=$("$bin/frit" doctor | grep '^CUDA:')
echo "$found"
[[ $found == *"cuda:0 is"* ]] || exit 1

failed=0
check() { "$@" || { echo "FAILED: $*"; failed=1; }; }

check "$bin/gpu_tests" --no-skip

if [[ -d ../shared/cases ]]; then
  check python3 ../shared/check_cases.py "$bin/frit" ../shared/cases/*/ -- --device cuda
else
  echo "SKIPPED the reference cases: ../shared/cases is absent"
fi

# The test of running out of memory makes the driver return errors on purpose, and the largest would take hours.
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
for tool in memcheck racecheck; do
  check compute-sanitizer --tool $tool --error-exitcode 1 \
    "$bin/gpu_tests" --test-case-exclude='running out of*,a tensor of more than*'
done
exit $failed
