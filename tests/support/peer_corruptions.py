"""Each corruption on one image [H, W, C] at a time, by NumPy, SciPy, scikit-image and Pillow, as a script would do it.

The constants are written out again on purpose. Random choices are arguments, so that a test can supply ours.
"""

import io

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import color, filters, util

SMALL_AND_LARGE = {
    "gaussian-noise": ([0.04, 0.06, 0.08, 0.09, 0.10], [0.08, 0.12, 0.18, 0.26, 0.38]),
    "shot-noise": ([500, 250, 100, 75, 50], [60, 25, 12, 5, 3]),
    "impulse-noise": ([0.01, 0.02, 0.03, 0.05, 0.07], [0.03, 0.06, 0.09, 0.17, 0.27]),
    "gaussian-blur": ([0.4, 0.6, 0.7, 0.8, 1], [1, 2, 3, 4, 6]),
    "defocus-blur": (
        [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
        [(3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)],
    ),
    "motion-blur": ([(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)], [(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)]),
    "fog": (
        [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
        [(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)],
    ),
    "brightness": ([0.05, 0.1, 0.15, 0.2, 0.3], [0.1, 0.2, 0.3, 0.4, 0.5]),
    "darkness": ([0.8, 0.6, 0.45, 0.3, 0.2],) * 2,
    "contrast": ([0.75, 0.5, 0.4, 0.3, 0.15], [0.4, 0.3, 0.2, 0.1, 0.05]),
    "pixelate": ([0.95, 0.9, 0.85, 0.75, 0.65], [0.6, 0.5, 0.4, 0.3, 0.25]),
    "jpeg": ([80, 65, 58, 50, 40], [25, 18, 15, 10, 7]),
    "rotation": ([5, 10, 15, 20, 30],) * 2,
    "occlusion": ([0.02, 0.05, 0.1, 0.15, 0.25],) * 2,
}
RNG = np.random.default_rng(0)


def constant(name, shape, severity):
    return SMALL_AND_LARGE[name][max(shape[:2]) > 64][severity - 1]


def render(name, pixels, severity, **chosen):
    """Return uint8 for uint8."""
    change = globals()[name.replace("-", "_")]
    changed = change(pixels / 255, constant(name, pixels.shape, severity), **chosen)
    return _bytes(changed).reshape(pixels.shape)


def _bytes(x):
    return np.round(x.clip(0, 1) * 255).astype(np.uint8)


def _picture(x):
    return Image.fromarray(_bytes(x if x.shape[2] == 3 else x[..., 0]))


def gaussian_noise(x, sigma):
    return util.random_noise(x, "gaussian", RNG, var=sigma**2)


def shot_noise(x, photons):
    return RNG.poisson(x * photons) / photons


def impulse_noise(x, share):
    return util.random_noise(x, "s&p", RNG, amount=share)


def gaussian_blur(x, sigma):
    return filters.gaussian(x, sigma, channel_axis=2)


def defocus_blur(x, radius_and_softness):
    radius, softness = radius_and_softness
    rim = 1 if radius <= 8 else 2
    rows, columns = np.indices((2 * (int(radius) + rim) + 1,) * 2) - int(radius) - rim
    disc = ndimage.gaussian_filter(1.0 * (np.hypot(rows, columns) <= radius), softness, radius=rim, mode="constant")
    disc[disc < 1e-9] = 0
    return ndimage.convolve(x, (disc / disc.sum())[..., None], mode="mirror")


def motion_blur(x, radius_and_sigma, degrees=20):
    radius, sigma = radius_and_sigma
    weights = np.exp(-(np.arange(2 * radius + 1) ** 2) / (2 * sigma**2))
    padded = np.pad(x, ((2 * radius,) * 2, (2 * radius,) * 2, (0, 0)), "edge")
    total = np.zeros_like(x)
    for distance, weight in enumerate(weights / weights.sum()):
        top = 2 * radius + round(distance * np.sin(np.radians(degrees)))
        left = 2 * radius + round(distance * np.cos(np.radians(degrees)))
        total += weight * padded[top : top + x.shape[0], left : left + x.shape[1]]
    return total


def fog(x, density_and_decay, jitter=None):
    density, decay = density_and_decay
    side = 2 ** int(np.ceil(np.log2(max(x.shape[:2]))))
    jitter = RNG.uniform(-1, 1, (side, side)) if jitter is None else jitter
    cloud = np.zeros((side, side))
    for level in range(int(np.log2(side))):
        half = side >> (level + 1)
        rows, columns = np.mgrid[0:side:half, 0:side:half]
        odd = rows // half % 2 + columns // half % 2
        for kind, neighbours in ((2, [(1, 1), (1, -1), (-1, 1), (-1, -1)]), (1, [(0, 1), (0, -1), (1, 0), (-1, 0)])):
            r, c = rows[odd == kind], columns[odd == kind]
            around = sum(cloud[(r + down * half) % side, (c + across * half) % side] for down, across in neighbours)
            cloud[r, c] = around / 4 + jitter[r, c] / decay ** (2 * level)
    cloud = (cloud - cloud.min()) / np.ptp(cloud)
    return (x + density * cloud[: x.shape[0], : x.shape[1], None]) * x.max() / (x.max() + density)


def brightness(x, added):
    if x.shape[2] == 1:
        return x + added
    hsv = color.rgb2hsv(x)
    hsv[..., 2] = np.minimum(hsv[..., 2] + added, 1)
    return color.hsv2rgb(hsv)


def darkness(x, factor):
    return x * factor


def contrast(x, factor):
    means = x.mean((0, 1))
    return (x - means) * factor + means


def pixelate(x, scale):
    picture = _picture(x)
    small = picture.resize((int(picture.width * scale), int(picture.height * scale)), Image.Resampling.BOX)
    return np.asarray(small.resize(picture.size, Image.Resampling.BOX)) / 255


def jpeg(x, quality):
    file = io.BytesIO()
    _picture(x).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file)) / 255


def rotation(x, degrees, sign=1):
    return np.asarray(_picture(x).rotate(sign * degrees, Image.Resampling.BILINEAR)) / 255


def occlusion(x, share):
    side = round(np.sqrt(share * x.shape[0] * x.shape[1]))
    top, left = (RNG.integers(length - side + 1) for length in x.shape[:2])
    covered = x.copy()
    covered[top : top + side, left : left + side] = 128 / 255
    return covered
