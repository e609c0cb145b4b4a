"""A user's own ONNX image model as an encoder."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from medalike.arrays import Floats, Picture
from medalike.encoders.descriptor import Descriptor, EmbedBatch, Embeddings, Preprocessed
from medalike.encoders.preprocessing import resize_square
from medalike.encoders.runtime import Gpu, file_sha256, open_session
from medalike.errors import MethodError
from medalike.records import Box

MAX_VALUES = 2048
_EXAMPLE = '{"size": 224, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}'


@dataclass(frozen=True)
class OnnxModel(Descriptor):
    """An ONNX model whose one input is 1 x channels x size x size floats, each (pixel / 255 - mean) / std.

    With one mean, the input is grey; with three, RGB. The name of this class and its fields are part of the
    fingerprint, so renaming them would orphan stored embeddings.
    """

    path: Path = field(repr=False)
    digests: tuple[str, ...]
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    output: str | None

    precision = "float16"
    runs_on_gpu = True
    is_thread_safe = True

    @classmethod
    def open(cls, path: Path) -> Self:
        """Opens a model, and reads its preprocessing from the JSON file of the same name.

        That file is required, since a wrong guess at the preprocessing would go unnoticed.
        """
        sidecar = path.with_suffix(".json")
        try:
            config = json.loads(sidecar.read_bytes())
            size, (mean, std) = int(config["size"]), np.array([config["mean"], config["std"]], float)
            if len(mean) not in (1, 3) or not 0 < size <= 4096 or (std <= 0).any():
                raise ValueError
        except (OSError, ValueError, KeyError, TypeError):
            raise MethodError(
                f"The preprocessing of {path.name} is not stated; write {sidecar} in the form {_EXAMPLE}."
            ) from None
        parts = [path, *filter(Path.exists, (Path(f"{path}{ending}") for ending in (".data", "_data")))]
        digests = tuple(map(file_sha256, parts))
        return cls(path, digests, size, tuple(mean.tolist()), tuple(std.tolist()), config.get("output"))

    def prepare(self) -> None:
        try:
            values = len(self.describe(np.full((8, 8), 128, np.uint8)))
        except Exception as error:  # ONNX Runtime's failures have no common base
            raise MethodError(
                f"{self.path.name} is not an ONNX model that takes one input of 1 x {len(self.mean)} x "
                f"{self.size} x {self.size} floats; export it so, or correct {self.path.stem}.json."
            ) from error
        if values > MAX_VALUES:
            raise MethodError(
                f"{self.path.name} gives {values:,} values an image, and at most {MAX_VALUES:,} are stored; "
                f'name a smaller "output" in {self.path.stem}.json.'
            )

    def describe(self, picture: Picture) -> Floats:
        session = _session(self)
        return _average_pool(session.run(self._outputs, {session.get_inputs()[0].name: self._input(picture)}))

    def preprocess(self, picture: Picture) -> Preprocessed:
        height, width = picture.shape[:2]
        return Preprocessed(resize_square(picture, self.size, None), Box(0, 0, width, height), picture.shape)

    def _load_on_gpu(self, gpu: Gpu) -> EmbedBatch:
        run = gpu.load(self.path, self._outputs)

        def embed_batch(pictures: Sequence[Preprocessed]) -> list[Embeddings]:
            """Runs one picture at a time, since the model need not accept a larger batch."""
            vectors = (_average_pool(run(self._input(each.pixels))) for each in pictures)
            return [Embeddings(vector.astype(self.precision)[None]) for vector in vectors]

        return embed_batch

    @property
    def _outputs(self) -> list[str] | None:
        return [self.output] if self.output else None

    def _input(self, picture: Picture) -> Floats:
        pixels = resize_square(picture, self.size) / 255
        if len(self.mean) == 1:
            pixels = pixels.mean(axis=2, keepdims=True)
        return ((pixels - self.mean) / self.std).transpose(2, 0, 1)[None].astype(np.float32)


def _average_pool(outputs: Sequence[Floats]) -> Floats:
    """Averages tokens x channels, or channels x rows x columns, over the picture, to a unit vector."""
    result = outputs[0][0]
    vector = result.mean(axis={1: (), 2: 0, 3: (1, 2)}[result.ndim], dtype=np.float32)
    return np.asarray(vector / max(np.linalg.norm(vector), 1e-12))


@cache
def _session(model: OnnxModel) -> Any:
    return open_session(model.path)
