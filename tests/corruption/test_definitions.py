import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats

from stressmark.core.corruption_names import ALL, SEVERITIES
from stressmark.transforms.corruptions import frost
from stressmark.transforms.corruptions.chance import Chance
from stressmark.transforms.corruptions.constants import CONSTANTS, benchmark_for
from stressmark.transforms.corruptions.corrupter import Corrupter
from tests.corruption import plain
from tests.corruption.helpers import textured

RANDOM = ("glass_blur", "motion_blur", "snow", "fog", "elastic_transform", "spatter")
SIZES = [("cifar", 32, 32), ("cifar", 28, 37), ("tiny-imagenet", 64, 64), ("imagenet", 224, 224)]
CPU = torch.device("cpu")


def differences(name, benchmark, height, width):
    levels = textured(1, height, width)
    for severity in SEVERITIES:
        given = (Chance((0, name, severity), [7], CPU), *CONSTANTS[benchmark].of(name, severity))
        exact = getattr(plain, name)(levels[0].permute(1, 2, 0).numpy() / 255, *given)
        made = Corrupter(benchmark)(levels, name, severity, [7])[0].permute(1, 2, 0).int().numpy()
        # Within round-off of a level, either side of it is right.
        yield np.min([np.abs(made - plain.eight_bits(exact + slack / 255)) for slack in (0, 1e-3)], axis=0)


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("name", plain.DETERMINISTIC)
def test_a_deterministic_corruption_is_within_one_level_of_its_definition(name, size):
    for difference in differences(name, *size):
        assert difference.max() <= 1
        assert difference.mean() < 0.1


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("name", RANDOM)
def test_a_random_corruption_follows_its_definition_on_the_same_draws(name, size):
    for difference in differences(name, *size):
        # A threshold may fall the other way on the odd pixel.
        assert (difference > 1).mean() < 0.002
        assert difference.mean() < 0.1


@pytest.mark.parametrize("benchmark", CONSTANTS)
@pytest.mark.parametrize("severity", SEVERITIES)
def test_noise_has_its_distribution(benchmark, severity):
    level, levels = 100, np.arange(255)
    (sigma,), (photons,), (share,), (speckle,) = (
        CONSTANTS[benchmark].of(f"{kind}_noise", severity) for kind in ("gaussian", "shot", "impulse", "speckle")
    )
    at_most = {
        "gaussian_noise": stats.norm.cdf(levels + 1, level, 255 * sigma),
        "speckle_noise": stats.norm.cdf(levels + 1, level, level * speckle),
        "shot_noise": stats.poisson.cdf(-(-(levels + 1) * photons // 255) - 1, photons * level / 255),
        "impulse_noise": np.where(levels < level, share / 2, 1 - share / 2),
    }
    for name, expected in at_most.items():
        noisy = Corrupter(benchmark)(torch.full((30, 3, 32, 32), level, dtype=torch.uint8), name, severity, range(30))
        assert (
            np.abs(noisy.flatten().bincount(minlength=256).cumsum(0)[:255].numpy() / noisy.numel() - expected).max()
            < 0.007
        )
        for first, second in ((noisy[:, 0], noisy[:, 1]), (noisy[:-1], noisy[1:]), (noisy[..., :-1], noisy[..., 1:])):
            assert abs(np.corrcoef(first.flatten(), second.flatten())[0, 1]) < 0.03


@pytest.mark.parametrize("name", ALL)
def test_an_images_draws_come_from_the_seed_and_its_id_alone(name):
    levels, ids, state = textured(6, 32, 32), [3, 9, 4, 100, 7, 0], torch.get_rng_state()
    together = Corrupter("cifar")(levels, name, 3, ids)
    alone = torch.cat([Corrupter("cifar")(levels[at : at + 1], name, 3, ids[at : at + 1]) for at in range(6)])
    assert torch.equal(together, Corrupter("cifar")(levels, name, 3, ids))
    assert (together != alone).float().mean() < 1e-3
    assert torch.equal(together, Corrupter("cifar", seed=1)(levels, name, 3, ids)) == (name in plain.DETERMINISTIC)
    assert torch.equal(levels, textured(6, 32, 32))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 20, 45), (1, 4, 4), (3, 1, 5), (3, 400, 90)], ids=str)
def test_every_corruption_keeps_any_shape(shape):
    levels = textured(2, *shape[1:])[:, : shape[0]]
    for benchmark in ("cifar", "imagenet"):
        for name in ALL:
            for severity in (1, 5):
                corrupted = Corrupter(benchmark)(levels, name, severity, [0, 1])
                assert (corrupted.shape, corrupted.dtype) == (levels.shape, torch.uint8)
            assert min(shape[1:]) < 20 or not torch.equal(corrupted, levels), name


@pytest.mark.parametrize("name", ["defocus_blur", "glass_blur", "snow", "fog", "brightness", "elastic_transform"])
def test_a_grey_image_is_corrupted_as_its_rgb_copy_is(name):
    grey = textured(2, 28, 28)[:, :1]
    alone, thrice = (Corrupter("cifar")(one, name, 4, [0, 1]).int() for one in (grey, grey.repeat(1, 3, 1, 1)))
    assert (alone - thrice).abs().max() <= 1


def test_frost_is_a_crop_of_every_fifth_pixel_of_one_of_the_first_five_textures(tmp_path):
    for number in range(6):
        texture = np.random.default_rng(number).integers(256, size=(170, 175, 3), dtype=np.uint8)
        Image.fromarray(texture).save(tmp_path / f"frost{number + 1}.png")
    shrunk = [np.asarray(Image.open(file))[2::5, 2::5].transpose(2, 0, 1) for file in sorted(tmp_path.iterdir())]
    crops = np.array(
        [[one[:, top : top + 32, left : left + 32] for top in range(2) for left in range(3)] for one in shrunk]
    )
    frosted = Corrupter("cifar", frost_dir=tmp_path)(
        torch.full((60, 3, 32, 32), 100, dtype=torch.uint8), "frost", 3, range(60)
    )
    fits = np.abs(frosted.numpy()[:, None, None] - np.floor(0.9 * 100 + 0.4 * crops + 1e-6)).max((3, 4, 5)) == 0
    assert fits.any((1, 2)).all()
    assert fits.any((0, 2)).tolist() == [True] * 5 + [False]


def test_generated_frost_has_the_colour_and_contrast_of_the_photographs(real_data):
    for drawn, photograph in zip(
        *(frost.textures(folder, 0.2, 32, 32, CPU) for folder in (None, real_data / "frost")), strict=True
    ):
        assert (drawn.float().mean((1, 2)) - photograph.float().mean((1, 2))).abs().max() < 4
        assert 0.85 < drawn.float().diff().std() / photograph.float().diff().std() < 1.15


@pytest.mark.parametrize(
    ("side", "benchmark"),
    [(8, "cifar"), (28, "cifar"), (64, "tiny-imagenet"), (96, "tiny-imagenet"), (160, "imagenet"), (900, "imagenet")],
)
def test_the_size_chooses_the_constants(side, benchmark):
    assert benchmark_for(side) == benchmark


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ALL)
def test_a_gpu_makes_the_same_pictures(name):
    levels = textured(4, 64, 64)
    on_cpu, on_gpu = (
        Corrupter("tiny-imagenet")(levels.to(device), name, 3, range(4)).cpu().int() for device in ("cpu", "cuda")
    )
    assert ((on_cpu - on_gpu).abs() > 1).float().mean() < 0.005
