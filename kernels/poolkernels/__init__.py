"""Pooling ops for torch, in CUDA C++ and vectorised CPU C++."""
