#!/bin/bash
# Everything that needs a GPU, in one run with a time limit: build, checks, and benchmarks. It downloads nothing.
# Each step writes RESULTS/NAME.log as it goes and a line of RESULTS/summary.txt, and a failure stops no other.
#
# usage: tools/test_gpu.sh [BUILD_FOLDER [RESULTS]]
#   LIMIT        seconds for the whole run (570)
#   PYTHON       an interpreter with PyTorch, nanobind and pytest (python3)
#   CASES        the folder of check_cases.py and cases/ (shared, or else ../shared)
#   CMAKE_FLAGS  options for CMake
#   EMULATE=1    rehearse on the emulator, with a sample of the benchmarks on the CPU
set -uo pipefail
cd "$(dirname "$0")/.."
build=$(realpath -m "${1:-build-gpu}")
results=$(realpath -m "${2:-$build/results}")
limit=${LIMIT:-570}
python=$(command -v "${PYTHON:-python3}")
cases=${CASES:-$([[ -d shared/cases ]] && echo shared || echo ../shared)}
mkdir -p "$results" && : >"$results/summary.txt" || exit
export PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin PYTHONPATH=$build/python${PYTHONPATH:+:$PYTHONPATH}
export PYTHONUNBUFFERED=1 FRIT_CACHE_DIR=$build/cache

note() { printf '%-12s %s\n' "$1" "$2" | tee -a "$results/summary.txt"; }

# step NAME PERCENT COMMAND...: it must end by that share of the limit, so later steps get what earlier ones save.
step() {
  local name=$1 left=$((limit * $2 / 100 - SECONDS)) start=$SECONDS status=124
  ((left > 0)) && { timeout -k 5 $left "${@:3}" >"$results/$name.log" 2>&1 </dev/null; status=$?; }
  case $status in
    0) note "$name" "passed in $((SECONDS - start)) s" ;;
    124) note "$name" "FAILED: out of time after $((SECONDS - start)) s" ;;
    *) note "$name" "FAILED with status $status: $(tail -n 1 "$results/$name.log" | cut -c 1-200)" ;;
  esac
  return $status
}

targets=(frit_cli gpu_tests) tests=$build/bin/gpu_tests on_gpu=(env)
workloads=(--device cuda) models=(resnet18 mobilenetv3 vit_small resnet50 convnext) threads=(1 4 16)
if [[ ${EMULATE:-} ]]; then  # PyTorch must not see the emulator, so only Frit's own programs do
  targets+=(cuda_tests) tests=$build/bin/cuda_tests on_gpu+=("LD_LIBRARY_PATH=$build/emulator")
  workloads=(--device cpu --only lstm_cell) models=(resnet18) threads=(1)
fi
command -v ninja >/dev/null && [[ ! -f $build/CMakeCache.txt ]] && export CMAKE_GENERATOR=Ninja
read -ra flags <<<"${CMAKE_FLAGS:-}"
configure=(cmake -S . -B "$build" -DCMAKE_UNITY_BUILD=ON "-DPython_EXECUTABLE=$python" "${flags[@]}")
if step configure 10 "${configure[@]}" -DFRIT_PYTHON=ON; then
  targets+=(frit_python)
else
  step no-python 10 "${configure[@]}" -DFRIT_PYTHON=OFF
fi
keep_going=(-k)
[[ -f $build/build.ninja ]] && keep_going+=(0)
step build 85 cmake --build "$build" -j "$(nproc)" --target "${targets[@]}" -- "${keep_going[@]}"
# A compiler from outside the system has a newer libstdc++, and PyTorch would load the system's first.
runtime=$(ldd "$build"/python/frit/_core*.so 2>/dev/null | awk '$1 ~ /^libstdc\+\+/ { print $3 }')
with_frit=(env "LD_PRELOAD=$runtime ${LD_PRELOAD:-}" "$python")
step doctor 90 bash -c '"$@" | tee /dev/stderr | grep -q "cuda:0 is"' - "${on_gpu[@]}" "$build/bin/frit" doctor

# The checks run side by side, and have half of the time that is left. Nothing is timed meanwhile.
checked=$(((100 * SECONDS / limit + 100) / 2))
step tests $checked "$tests" --duration &
step long-tests $checked "$tests" --no-skip --duration --test-case='all *,many more *,* all fixtures' &
if [[ -d $cases/cases ]]; then
  step cases $checked "${on_gpu[@]}" "$python" "$cases/check_cases.py" "$build/bin/frit" "$cases"/cases/*/ \
    -- --device cuda &
else
  note cases "SKIPPED: $cases/cases is absent"
fi
# One test makes the driver return errors on purpose, and the largest would take hours.
for tool in memcheck racecheck; do
  [[ ${EMULATE:-} ]] && note $tool "SKIPPED: it needs the real driver" && continue
  step $tool $checked compute-sanitizer --tool $tool --error-exitcode 1 \
    "$tests" --duration --test-case-exclude='running out of*,a tensor of more than*,a batch of more than*' &
done
step pytorch $checked "${with_frit[@]}" -m pytest -v -p no:cacheprovider tests/python/test_cuda.py &
# These models need no download.
scaling=("${with_frit[@]}" -m tools.bench.scaling "$build/models" --only "${models[@]}")
step export $checked "${scaling[@]}" --threads &
wait

step benchmark $(((100 * SECONDS / limit + 100) / 2)) "${with_frit[@]}" -m tools.bench "${workloads[@]}" --suites large
step cpu-models 100 "${scaling[@]}" --threads "${threads[@]}"

echo "Finished in $SECONDS s. The logs are in $results"
! grep -q FAILED "$results/summary.txt"
