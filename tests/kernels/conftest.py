import pytest
import torch


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request: pytest.FixtureRequest) -> str:
    return request.param


def pytest_runtest_setup(item: pytest.Item) -> None:
    is_emulated = item.config.pluginmanager.hasplugin("emulated_cuda")
    if item.get_closest_marker("gpu") and not (is_emulated or torch.cuda.is_available()):
        pytest.skip("needs a CUDA device")
