"""Seeded pictures that need no data. The reference values from Transformers are made from them too."""

import numpy as np
from PIL import Image


def blobs(side, seed=0):
    """RGB: a dozen coloured discs on grey, with grain. Whole numbers only, so every machine agrees."""
    random = np.random.RandomState(seed)  # unlike Generator's, its stream is frozen
    y, x = np.mgrid[:side, :side]
    picture = np.full((side, side, 3), 90)
    for _ in range(12):
        row, column, radius = (
            random.randint(side),
            random.randint(side),
            random.randint(side // 16, side // 4),
        )
        picture[(y - row) ** 2 + (x - column) ** 2 < radius**2] = random.randint(30, 230, 3)
    return (picture + random.randint(-20, 21, picture.shape)).astype(np.uint8)


def speckled(seed, grain=None):
    """A PIL picture with coarse and fine texture. Another `grain` keeps the scene, and changes its detail."""

    def layer(number, side):
        values = np.random.default_rng([number, side]).normal(0, 30, (side, side)).astype(np.float32)
        return np.asarray(Image.fromarray(values).resize((192, 192), Image.Resampling.BICUBIC))

    grey = 128 + layer(seed, 20) + 0.5 * layer(seed if grain is None else grain, 64)
    return Image.fromarray(grey.clip(0, 255).astype(np.uint8))
