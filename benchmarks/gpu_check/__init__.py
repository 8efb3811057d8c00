"""Everything that needs a GPU, for `make gpu-check`. docs/cuda.md describes it."""
