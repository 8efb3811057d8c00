#!/usr/bin/env bash
# Everything that needs a GPU, for `make gpu-check`. Leaves log.txt and run.json in $GPU_CHECK_FOLDER.
# A failed step does not stop the others, because time on a GPU is scarce.
set -u
folder=${GPU_CHECK_FOLDER:-gpu-check}
mkdir -p "$folder"
exec > >(tee "$folder/log.txt") 2>&1
export PYTHONUNBUFFERED=1
failed=()

step() {
  local name=$1
  shift
  printf '\n== %s (at %d s)\n' "$name" "$SECONDS"
  "$@" || failed+=("$name")
}

gpu_tests() {
  OMP_NUM_THREADS=1 "$PYTHON" -m pytest -q -m gpu -p no:benchmark --show-capture=no "$@"
}

sanitize() {
  # torch's caching allocator would hide stray accesses.
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 OMP_NUM_THREADS=1 compute-sanitizer --tool "$1" --error-exitcode 1 \
    --target-processes application-only \
    "$PYTHON" -m pytest -q -p no:benchmark --show-capture=no tests/kernels/test_cuda_variants.py -k "not random"
}

sanitizers() {
  local jobs=() status=0
  for tool in memcheck racecheck initcheck synccheck; do
    (set -o pipefail; sanitize "$tool" 2>&1 | sed "s/^/$tool: /") &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job" || status=1; done
  return $status
}

measure() {
  local scratch status
  scratch=$(mktemp -d)
  COLUMNS=200 "$PYTHON" -m poolbench run --device cuda --db "sqlite:///$scratch/runs.db" "$@"
  status=$?
  rm -rf "$scratch"
  return $status
}

matrix() { measure --suite gpu --processes 2 --json > "$folder/run.json"; }

"$PYTHON" -c 'import torch; print(torch.cuda.get_device_name(), "with torch", torch.__version__)' || exit 2
step "build" "$PYTHON" benchmarks/build_suite_kernels.py gpu
step "kernel tests" gpu_tests -n auto --maxprocesses 12 tests/kernels
step "the matrix beside torch" matrix
step "KernelBench's problems" measure --suite kernelbench --processes 1
step "compute-sanitizer" sanitizers
step "timer tests" gpu_tests tests/bench
if "$PYTHON" -c 'import cuda.bench' 2> /dev/null; then
  step "the timer beside NVBench" "$PYTHON" benchmarks/nvbench_agreement.py
else
  echo "Not compared with NVBench: pip install 'cuda-bench[cu13]' adds that step."
fi

printf '\n== finished in %d s; failed steps: %s\n' "$SECONDS" "${failed[*]:-none}"
[ ${#failed[@]} -eq 0 ]
