import pytest
import torch

pytest.importorskip("triton", reason="Triton comes only with torch's CUDA builds for Linux")


@pytest.fixture
def gpu():
    """Makes `cuda:0` usable. It gives the simulated GPU, or None where there is a real one."""
    from tests.gpu_check.device import simulated_gpu

    if torch.cuda.is_available():
        yield None
    else:
        with simulated_gpu() as simulated:
            yield simulated
