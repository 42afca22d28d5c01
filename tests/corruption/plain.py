"""The corruptions' definitions, for one (H, W, 3) picture in [0, 1], in float64 and with other libraries' tools.

A random one takes its draws from `chance`, in the order of the batched code, so that the pictures can be compared.
"""

import colorsys
import io
import math

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage

DETERMINISTIC = (
    "defocus_blur",
    "zoom_blur",
    "brightness",
    "contrast",
    "pixelate",
    "jpeg_compression",
    "gaussian_blur",
    "saturate",
)


def drawn(tensor):
    return tensor[0].double().numpy()


def eight_bits(x):
    return np.floor(255 * x.clip(0, 1) + 1e-9).astype(np.uint8)


def blurred(x, sigma):
    return ndimage.gaussian_filter(x, (sigma, sigma, 0)[: x.ndim], mode="nearest")


def zoomed(x, factor):
    sides = x.shape[:2]
    crops = [math.ceil(side / factor) for side in sides]
    x = x[tuple(slice((side - crop) // 2, (side - crop) // 2 + crop) for side, crop in zip(sides, crops, strict=True))]
    x = ndimage.zoom(x, (factor, factor, 1), order=1, mode="nearest")
    return x[
        tuple(slice((new - side) // 2, (new - side) // 2 + side) for side, new in zip(sides, x.shape, strict=False))
    ]


def smeared(levels, radius, sigma, degrees):
    taps, angle, (height, width) = np.arange(2 * radius + 1), math.radians(degrees), levels.shape[:2]
    weights, total = np.exp(-(taps**2) / (2 * sigma**2)), 0
    for tap, weight in zip(taps, weights / weights.sum(), strict=True):
        rows = (np.arange(height) + math.ceil(tap * math.sin(angle) - 0.5)).clip(0, height - 1)
        columns = (np.arange(width) + math.ceil(tap * math.cos(angle) - 0.5)).clip(0, width - 1)
        total = total + weight * levels[rows][:, columns]
    return eight_bits(total / 255) / 255


def in_hsv(x, change):
    pixels = [colorsys.hsv_to_rgb(*change(*colorsys.rgb_to_hsv(*pixel))) for pixel in x.reshape(-1, 3).tolist()]
    return np.reshape(pixels, x.shape)


def gaussian_blur(x, chance, sigma):
    return blurred(x, sigma)


def defocus_blur(x, chance, radius, softness):
    grid = np.arange(-max(8, radius), max(8, radius) + 1)
    disc = (grid[:, None] ** 2 + grid**2 <= radius**2).astype(float)
    kernel = cv2.GaussianBlur(disc / disc.sum(), (3, 3) if radius <= 8 else (5, 5), softness)
    return ndimage.correlate(x, kernel[:, :, None], mode="mirror")


def zoom_blur(x, chance, step, count):
    return (x + sum(zoomed(x, factor) for factor in np.arange(1, 2, step)[:count])) / (count + 1)


def brightness(x, chance, added):
    return in_hsv(x, lambda hue, saturation, value: (hue, saturation, min(value + added, 1)))


def saturate(x, chance, factor, added):
    return in_hsv(x, lambda hue, saturation, value: (hue, min(factor * saturation + added, 1), value))


def contrast(x, chance, kept):
    return (x - x.mean((0, 1))) * kept + x.mean((0, 1))


def pixelate(x, chance, share):
    image = Image.fromarray(eight_bits(x))
    small = image.resize([int(side * share) for side in image.size], Image.Resampling.BOX)
    return np.asarray(small.resize(image.size, Image.Resampling.BOX)) / 255


def jpeg_compression(x, chance, quality):
    Image.fromarray(eight_bits(x)).save(file := io.BytesIO(), "jpeg", quality=quality)
    return np.asarray(Image.open(file)) / 255


def glass_blur(x, chance, sigma, reach, passes):
    levels, (height, width) = eight_bits(blurred(x, sigma)), x.shape[:2]
    for _ in range(passes):
        moves = chance.below(4 * reach**2, height - 2 * reach, width - 2 * reach)[0].tolist()
        for row in range(height - reach, reach, -1):
            for column in range(width - reach, reach, -1):
                down, across = divmod(moves[row - reach - 1][column - reach - 1], 2 * reach)
                levels[row, column] = levels[row + down - reach, column + across - reach]
    return blurred(levels / 255, sigma)


def motion_blur(x, chance, radius, sigma):
    return smeared(255 * x, radius, sigma, chance.uniform(-45, 45, 1).item())


def snow(x, chance, mean, spread, zoom, least, radius, sigma, kept):
    field = zoomed(mean + spread * drawn(chance.normal(*x.shape[:2], 1)), zoom)
    flakes = smeared(eight_bits(field * (field >= least)), radius, sigma, chance.uniform(-135, -45, 1).item())
    grey = x @ np.array([[0.299], [0.587], [0.114]])
    return kept * x + (1 - kept) * np.maximum(x, 1.5 * grey + 0.5) + flakes + flakes[::-1, ::-1]


def fog(x, chance, density, decay):
    side = 2 ** math.ceil(math.log2(max(*x.shape[:2], 32)))
    heights, bumps, step, roughness = (
        np.zeros((side, side)),
        iter(drawn(chance.uniform(-1, 1, side * side))[1:]),
        side,
        1,
    )
    while (half := step // 2) >= 1:
        diagonal, straight = [(-1, -1), (-1, 1), (1, -1), (1, 1)], [(-1, 0), (1, 0), (0, -1), (0, 1)]
        for top, left, around in ((half, half, diagonal), (0, half, straight), (half, 0, straight)):
            for row in range(top, side, step):
                for column in range(left, side, step):
                    near = sum(heights[(row + a * half) % side, (column + b * half) % side] for a, b in around)
                    heights[row, column] = near / 4 + roughness * next(bumps)
        step, roughness = half, roughness / decay**2
    haze = ((heights - heights.min()) / np.ptp(heights))[: len(x), : x.shape[1], None]
    return (x + density * haze) * x.max() / (x.max() + density)


def elastic_transform(x, chance, stretch, sigma, shift):
    (height, width), arm = x.shape[:2], min(x.shape[:2]) // 3
    points = np.float32([[arm, arm], [arm, -arm], [-arm, -arm]]) + np.float32([width // 2, height // 2])
    backwards = cv2.getAffineTransform(np.float32(points + shift * drawn(chance.uniform(-1, 1, 2, 3)).T), points)
    rows, columns = np.mgrid[:height, :width]

    def sampled(picture, across, down, mode):
        return np.dstack(
            [ndimage.map_coordinates(one, [down, across], order=1, mode=mode) for one in picture.transpose(2, 0, 1)]
        )

    warped = sampled(x, *np.tensordot(backwards, [columns, rows, np.ones_like(rows)], 1), "mirror")
    ripples = ndimage.gaussian_filter(drawn(chance.uniform(-1, 1, 2, height, width)), (0, sigma, sigma), truncate=3)
    return sampled(warped, columns + stretch * ripples[0], rows + stretch * ripples[1], "reflect")


def spatter(x, chance, mean, spread, sigma, least, amount, mud):
    liquid = blurred(mean + spread * drawn(chance.normal(*x.shape[:2])), sigma)
    liquid *= liquid >= least
    if mud:
        cover = blurred((liquid > least).astype(float), amount)[:, :, None]
        return x + cover * (cover >= 0.8) * (np.array([63, 42, 20]) / 255 - x)
    water = (255 * liquid).astype(int).astype(np.uint8)
    depth = cv2.distanceTransform(255 - cv2.Canny(water, 50, 150), cv2.DIST_L2, 5).clip(max=20)
    depth = cv2.equalizeHist((cv2.blur(depth, (3, 3)) + 2e-4).astype(np.uint8))
    drops = water * cv2.blur(cv2.filter2D(depth, -1, np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]])), (3, 3)).astype(
        float
    )
    return x + amount * (drops / max(drops.max(), 1))[:, :, None] * np.array([175, 238, 238]) / 255
