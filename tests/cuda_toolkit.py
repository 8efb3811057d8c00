"""nvcc and CUDA's headers, from the `dev` extra. Tests use them as a user's own project would."""

import sysconfig
from pathlib import Path

TOOLKIT = Path(sysconfig.get_path("purelib"), "nvidia/cu13")
NVCC = str(TOOLKIT / "bin/nvcc")
