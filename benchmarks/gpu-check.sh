#!/usr/bin/env bash
# Everything that needs a GPU, for `make gpu-check`: the most valuable first, and all within $GPU_CHECK_SECONDS.
# Each step leaves its output in $GPU_CHECK_FOLDER, and none stops the others. Arguments name the steps to run.
set -uo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
all_steps=(tests kernelbench training forward timer sweep sanitizers)
steps=("${@:-${all_steps[@]}}")
for name in "${steps[@]}"; do
  [[ " ${all_steps[*]} " == *" $name "* ]] || { echo "There is no step $name. Steps: ${all_steps[*]}"; exit 2; }
done
"$PYTHON" -c 'import torch; print(torch.cuda.get_device_name(), "with torch", torch.__version__)' || exit 2
architecture=$("$PYTHON" -c 'import torch; print("sm_%d%d" % torch.cuda.get_device_capability())')
folder=$(realpath -m "${GPU_CHECK_FOLDER:-gpu-check}")
deadline=${GPU_CHECK_SECONDS:-540}
mkdir -p "$folder"
: > "$folder/steps.txt"
export PYTHONUNBUFFERED=1 TORCHINDUCTOR_AUTOTUNE_LOCAL_CACHE=0
# Outside a repository, poolbench takes its built-in suites and needs no git.
scratch=$(mktemp -d)
cd "$scratch" || exit 2
trap 'jobs -p | xargs -r kill 2> /dev/null; rm -rf "$scratch"' EXIT

wants() { [[ " ${steps[*]} " == *" $1 "* ]]; }

# NAME MOST_SECONDS COMMAND...: a command's --json goes to NAME.json, and all else to NAME.log.
step() {
  local name=$1 limit=$2 started=$SECONDS outcome="had no time left" output=$folder/$1.log
  shift 2
  limit=$((limit < deadline - SECONDS ? limit : deadline - SECONDS))
  [[ " $* " == *" --json "* ]] && output=$folder/$name.json
  rm -f "$folder/$name".{log,json}
  if ((limit > 0)); then
    timeout --kill-after 5 "$limit" "$@" >> "$output" 2>> "$folder/$name.log" &
    trap 'kill $! 2> /dev/null; exit 130' INT TERM
    wait $!
    case $? in
      0) outcome=passed ;;
      124 | 137) outcome="ran out of time" ;;
      *) outcome=FAILED ;;
    esac
  fi
  echo "$name: $outcome, in $((SECONDS - started)) s" | tee -a "$folder/steps.txt"
}

poolbench=("$PYTHON" -m poolbench)
speed=("${poolbench[@]}" speed --device cuda --processes 1 --json)
pytest=(env -C "$repository" OMP_NUM_THREADS=1 "$PYTHON" -m pytest -q -m gpu -p no:benchmark --show-capture=no)
sweep=("$PYTHON" "$repository/benchmarks/cuda_sweep.py")

# Nothing is timed yet, so these share the machine.
if wants training || wants forward; then
  step machine-code 150 "${poolbench[@]}" inspect --suite gpu --arch "$architecture" --json &
  step warm-peer 130 "$PYTHON" "$repository/benchmarks/warm_compile_peer.py" gpu &
fi
wants tests && step tests 170 "${pytest[@]}" -n auto --maxprocesses 12 tests/kernels
wait

# This uses no GPU, and only cores that are idle.
wants sweep && step sweep-build 400 nice -n 19 "${sweep[@]}" --build-only "$architecture" &
wants kernelbench && step kernelbench 120 "${speed[@]}" --suite kernelbench
wants training && step training 150 "${speed[@]}" --suite gpu -k backward
wants forward && step forward 120 "${speed[@]}" --suite gpu -k forward
if wants timer; then
  step nvbench 40 "$PYTHON" "$repository/benchmarks/nvbench_agreement.py"
  step timer-tests 60 "${pytest[@]}" tests/bench/test_{cuda_timer,peers}.py
fi
wait
wants sweep && step sweep 150 "${sweep[@]}" --save "$folder/sweep.json"

if wants sanitizers; then
  for tool in memcheck racecheck initcheck synccheck; do
    # torch's caching allocator would hide stray accesses.
    step "$tool" 540 env -C "$repository" PYTORCH_NO_CUDA_MEMORY_CACHING=1 \
      compute-sanitizer --tool "$tool" --error-exitcode 1 --target-processes application-only \
      "${pytest[@]:4}" tests/kernels/test_cuda_variants.py -k "not random" &
  done
  wait
fi

echo "== The output is in $folder"
grep -sh -e NVBench -e 'geometric mean' "$folder"/{nvbench,sweep}.log
"$PYTHON" "$repository/benchmarks/gpu_targets.py" "$folder" | tee "$folder/targets.txt"
met=$?
! grep -v ': passed' "$folder/steps.txt" && ((met == 0 || $# > 0))
