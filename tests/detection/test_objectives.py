import pytest
import torch

from stressmark.tasks.detection.objectives import _best_apart

ops = pytest.importorskip("torchvision.ops")


@pytest.mark.parametrize("scatter", [1.0, 300.0], ids=["crowded", "apart"])
def test_the_best_boxes_apart_are_the_first_that_a_whole_suppression_keeps(scatter):
    draws = torch.Generator().manual_seed(0)
    starts, odds = scatter * torch.rand(300, 2, generator=draws), torch.randn(300, 1, generator=draws)
    starts[odds[:, 0] < -1] += 1000 * torch.rand(int((odds < -1).sum()), 2, generator=draws)
    corners = torch.cat([starts, starts + 20], 1)
    assert torch.equal(_best_apart(corners, odds, 20), odds[ops.nms(corners, odds[:, 0], 0.45)[:20], 0])
