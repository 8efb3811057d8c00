"""The cuDNN peer gives torch's answers. Apart from the other peers, since a GPU machine may lack theirs."""

import pytest
import torch
from peer_kit import LAYOUTS, POOLS, both, spec


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("op", "shape", "args"), POOLS)
def test_cudnn_matches_torch_in_both_passes_on_the_current_stream(op, shape, args, dtype, layout):
    from poolbench.worker import cudnn_peer

    case = spec(op, [shape], args, dtype=dtype, layout=layout, backward=True, threads=None)
    with torch.cuda.stream(torch.cuda.Stream()):
        inputs, ours, theirs = both(cudnn_peer.Peer, case, "cuda")
        found, expected = ours(), theirs()
        torch.testing.assert_close(found, expected)
        upstream = torch.randn_like(expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(y, inputs.tensors, upstream) for y in (found, expected))
        )
