"""What the compiler made of a CUDA kernel."""

from pydantic import BaseModel


class KernelFacts(BaseModel):
    name: str
