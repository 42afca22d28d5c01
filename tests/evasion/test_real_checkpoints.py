import pytest
import torch

import stressmark
from benchmarks import samples
from tests.exact import column, value


@pytest.mark.parametrize(
    ("checkpoint", "data", "count", "eps", "correct", "most"),
    [
        (("resnet4b", "cifar10_resnet4b_adv"), samples.cifar10, 500, "2/255", 383, 301),
        (("certified_cnn", "mnist_cnn_certified"), samples.mnist, 300, 0.1, 295, 286),
        (("resnet20", "cifar10_resnet20"), samples.cifar10, 200, "8/255", 182, 0),
    ],
)
def test_auto_leaves_no_more_survivors_than_autoattack(real_nets, checkpoint, data, count, eps, correct, most):
    run = stressmark.attack(samples.checkpoint(*checkpoint), data(count), eps=eps, quiet=True)
    assert (run.exit_code, sum(column(run, "correct"))) == (0, correct)
    assert sum(column(run, "robust")) <= most
    assert "convolutions_fused" in run.evaluations[0].details["preparation"]["applied"] or torch.cuda.is_available()


def test_files_give_the_figures_of_live_objects(real_nets, real_data):
    settings = {"eps": "2/255", "limit": 60, "quiet": True}
    live = stressmark.attack(samples.checkpoint("resnet4b", "cifar10_resnet4b_adv"), samples.cifar10(10**6), **settings)
    from_files = stressmark.attack(
        f"{real_nets}:resnet4b",
        real_data / "cifar10" / "test.npz",
        weights=real_data / "weights" / "cifar10_resnet4b_adv.safetensors",
        mean="0.4914,0.4822,0.4465",
        std="0.2471,0.2435,0.2616",
        **settings,
    )
    assert 0.3 < value(live) < 0.8
    assert column(from_files, "robust") == column(live, "robust")
