"""What a batch may cost a GPU, and that the kernels of two real models' shapes build for the A100 and the H100."""

import pytest
import torch

from tests.gpu_check import workloads
from tests.gpu_check.estimates import count_batch
from tests.gpu_check.launches import ARCHITECTURES

# Batches are small here, so reading the 1.5B model's weights takes a larger share than in a full one.
BUDGETS = {
    "tiger": (workloads.tiger, {"users": 200, "megabytes": 19, "syncs": 46, "launches": 860}),
    "qwen": (workloads.qwen, {"users": 100, "megabytes": 1000, "syncs": 33, "launches": 1900}),
}


@pytest.fixture(scope="module", params=BUDGETS)
def counted(request, tmp_path_factory):
    make, budget = BUDGETS[request.param]
    return count_batch(make(tmp_path_factory.mktemp(request.param), budget["users"])), budget


@pytest.mark.skipif(torch.cuda.is_available(), reason="the real GPU is measured instead")
def test_a_batch_stays_within_its_budgets(counted):
    counts, budget = counted
    assert 0.8 * budget["megabytes"] < counts.megabytes <= budget["megabytes"]
    assert counts.ledger.syncs <= budget["syncs"]
    assert counts.ledger.launches <= budget["launches"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="the real GPU compiles them")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_kernels_build_with_no_spills(counted, architecture):
    builds = [(launch.name, launch.build(architecture)) for launch in counted[0].variants.values()]
    assert len(builds) >= 6
    assert [(name, build) for name, build in builds if not build.fits] == []
