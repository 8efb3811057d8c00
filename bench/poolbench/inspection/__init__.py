"""What the compiler made of CUDA kernels, read from their binaries. Needs no GPU."""
