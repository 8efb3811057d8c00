"""Pooling ops for torch, in CUDA C++ and vectorised CPU C++. They are compiled on first use."""

from poolkernels import nn
from poolkernels.build import BuildError
from poolkernels.cuda_planning import cuda_kernels
from poolkernels.functional import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    maximum,
    minimum,
)
from poolkernels.native import load
from poolkernels.nn import convert

__all__ = [
    "BuildError",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "convert",
    "cuda_kernels",
    "load",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "maximum",
    "minimum",
    "nn",
]
