"""Fine-tunes DINOv2 on a few hundred labelled pictures, in minutes on a CPU.

The linear layers learn changes of low rank, with Adam. Its learning rate warms up, holds, and then falls
linearly. Pictures are randomly turned, zoomed, mirrored and brightened. Most steps see a random half of each
picture's patches, which halves their cost (Liu et al., "PatchDropout: Economizing Vision Transformers Using
Patch Dropout", WACV 2023).
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from medalike.arrays import Ints, Picture
from medalike.encoders.dinov2.graph import PATCH_SIDE
from medalike.encoders.dinov2.transformer import Transformer
from medalike.encoders.preprocessing import content_box, resize_square
from medalike.encoders.runtime import Gpu
from medalike.encoders.tuning import TrainingSet
from medalike.errors import DeviceError

_BATCH = 16
_STARTING_SAMPLE = 48
_RATE = 1e-3
_MAX_STEPS_AT_FULL_RATE = 500
_BETAS = (0.9, 0.99)
_WARM_UP_STEPS = 12
_FALLING_SHARE = 0.7
_KEPT_PATCHES = 0.5
_WHOLE_FROM = 0.85
"""The last steps see every patch, as a search does."""
_SMOOTHING = 0.1
_MOMENTUM = 0.1

_SOURCE_SIDE = 224
_CACHED_PICTURES = 2048
# The most that is changed either way: an angle, a shift in half sides, and the logarithms of four factors.
_TURN, _SHIFT, _ZOOM, _STRETCH, _GAMMA, _GAIN = 0.2, 0.1, 0.15, 0.08, 0.3, 0.15
_MEAN_ZOOM = 0.08


def device_named(name: str | None) -> torch.device:
    """Parses a value of `--device`. Without one, the first GPU serves if there is any."""
    gpu = Gpu.named(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    if gpu and gpu.number >= torch.cuda.device_count():
        raise DeviceError(
            f"PyTorch finds no GPU {gpu}; install its CUDA build and NVIDIA's driver, or give --device cpu."
        )
    return torch.device(str(gpu or "cpu"))


class Dinov2Training:
    """One network's training. Adam's moments are not saved, so one that goes on warms up again."""

    def __init__(self, network: Transformer, examples: TrainingSet, seed: int) -> None:
        self._network = network
        self._examples = examples
        self._random = np.random.default_rng(seed)
        self._source = lru_cache(_CACHED_PICTURES)(lambda row: _source(examples.picture(row)))
        self._steps, self._first_progress = 0, 0.0
        self._kinds = _effective_kinds(examples)
        with _reporting_lack_of_memory():
            sample = self._inputs(self._draw(_STARTING_SAMPLE), _KEPT_PATCHES)
            groups = [{"params": each} for each in network.start_tuning(*sample)]
        self._optimiser = torch.optim.Adam(groups, betas=_BETAS, fused=True)

    def weights(self) -> bytes:
        return self._network.changes()

    def step(self, progress: float) -> None:
        if not self._steps:
            self._first_progress = progress
        damping = self._damping(progress)
        self._steps += 1
        share, warmth = min(1, (1 - progress) / _FALLING_SHARE), min(1, self._steps / _WARM_UP_STEPS)
        layers, head = self._optimiser.param_groups
        layers["lr"], head["lr"] = _RATE * share * warmth * damping, _RATE * share
        with _reporting_lack_of_memory():
            self._loss(_KEPT_PATCHES if progress < _WHOLE_FROM else 1).backward()
            self._optimiser.step()
        self._optimiser.zero_grad()

    def _damping(self, progress: float) -> float:
        """The gradients' noise adds up, and makes the layers diverge if many steps or kinds bring more of it.

        This is the square-root scaling rule (Malladi et al., "On the SDEs and Scaling Rules for Adaptive
        Gradient Algorithms", NeurIPS 2022). A time budget's steps are not known, so the pace tells them.
        """
        all_steps = self._steps / (progress - self._first_progress) if progress > self._first_progress else 0
        return 1 / math.sqrt(max(self._kinds, all_steps / _MAX_STEPS_AT_FULL_RATE))

    def _draw(self, count: int) -> Ints:
        weights = self._examples.weights
        return self._random.choice(len(weights), count, p=weights / weights.sum())

    def _inputs(self, rows: Ints, kept_share: float) -> tuple[Tensor, Tensor]:
        """Returns these examples' augmented pictures, and the numbers of the patches that each keeps."""
        patches = self._random.random((len(rows), (self._network.side // PATCH_SIDE) ** 2)).argsort()
        pictures = self._augmented(self._tensor(np.stack([*map(self._source, rows.tolist())])))
        return pictures, self._tensor(patches[:, : round(kept_share * patches.shape[1])])

    def _loss(self, kept_share: float) -> Tensor:
        examples, rows = self._examples, self._draw(_BATCH)
        logits = self._network.logits(*self._inputs(rows, kept_share), _MOMENTUM)

        targets, possible, exclusive = (
            self._tensor(each[rows]) for each in (examples.targets, examples.possible, examples.exclusive)
        )
        one_of = (1 - _SMOOTHING) * targets + _SMOOTHING / possible.sum(1, keepdim=True)
        by_softmax = -one_of * logits.masked_fill(~possible, -1e4).log_softmax(1)
        any_of = (1 - _SMOOTHING / 2) * targets + _SMOOTHING / 2 / possible.sum(1, keepdim=True)
        by_sigmoid = functional.binary_cross_entropy_with_logits(logits, any_of, reduction="none")
        return (torch.where(exclusive[:, None], by_softmax, by_sigmoid) * possible).sum(1).mean()

    def _augmented(self, pixels: Tensor) -> Tensor:
        count = len(pixels)
        limits = np.array([_TURN, _SHIFT, _SHIFT, _ZOOM, _STRETCH, _GAMMA, _GAIN], np.float32)[:, None]
        turn, x, y, zoom, stretch, gamma, gain = limits * self._random.uniform(-1, 1, (len(limits), count))
        width = np.exp(zoom - _MEAN_ZOOM + stretch) * self._random.choice([-1, 1], count)
        height, cos, sin = np.exp(zoom - _MEAN_ZOOM - stretch), np.cos(turn), np.sin(turn)
        affine = np.array([[width * cos, -height * sin, x], [width * sin, height * cos, y]], np.float32)
        size = (count, 3, self._network.side, self._network.side)
        grid = functional.affine_grid(self._tensor(affine).permute(2, 0, 1), size, align_corners=False)
        moved = functional.grid_sample(pixels.permute(0, 3, 1, 2) / 255, grid, align_corners=False)
        power, factor = self._tensor(np.exp([gamma, gain], dtype=np.float32))[..., None, None, None]
        return (moved**power * factor).clamp(0, 1)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self._network.device)


@contextmanager
def _reporting_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise DeviceError(
            "The GPU ran out of memory; stop other work on it or give --device cpu, and run the command "
            "again."
        ) from None


def _effective_kinds(examples: TrainingSet) -> float:
    """Returns how many kinds share a batch (the inverse Simpson index). Their diagnoses tell them apart."""
    shares = np.bincount(np.unique(examples.possible, axis=0, return_inverse=True)[1], examples.weights)
    return float(shares.sum() ** 2 / (shares @ shares))


def _source(picture: Picture) -> Picture:
    """Crops a picture as the encoder does, but leaves it large enough to zoom into."""
    return resize_square(picture[content_box(picture).slices], _SOURCE_SIDE)
