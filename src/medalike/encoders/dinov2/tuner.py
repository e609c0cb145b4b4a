"""DINOv2 as a `Tuner`: its upper layers are fine-tuned with a linear head, and run on ONNX Runtime."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from medalike.arrays import Floats, Picture
from medalike.encoders.descriptor import Precision
from medalike.encoders.dinov2.network import DEPTHS, GRAPH_VERSION, SIDE, load_network
from medalike.encoders.dinov2.weights import Weights
from medalike.encoders.preprocessing import content_box, resize_square
from medalike.encoders.runtime import open_session
from medalike.encoders.tuning import Classify, Training, TrainingSet, Tuner
from medalike.errors import MethodError
from medalike.threads import thread_pool

TUNED_DEPTHS = (0.25, DEPTHS[-1])
"""The layers between these shares of the depth are tuned. Those below are shared by all tuned networks."""
_MAX_THREADS = 8


@dataclass(frozen=True)
class Dinov2Tuner(Tuner):
    """Tunes a DINOv2 checkpoint, and runs the result in the given precision."""

    weights: Weights
    precision: Precision

    @property
    def identity(self) -> str:
        return f"dinov2 {self.weights.identity} {SIDE} px layers {TUNED_DEPTHS}"

    @property
    def graph_version(self) -> str:
        return f"{load_network(self.weights, self.precision).variant} v{GRAPH_VERSION}"

    def start(self, examples: TrainingSet, weights: bytes | None, seed: int, device: str | None) -> Training:
        if not find_spec("torch"):
            raise MethodError(
                "Fine-tuning needs PyTorch; run 'pip install \".[torch]\"' in medalike's folder."
            )
        from medalike.encoders.dinov2.training import Dinov2Training, device_named
        from medalike.encoders.dinov2.transformer import Transformer

        network = Transformer(
            self.weights, SIDE, TUNED_DEPTHS, examples.targets.shape[1], device_named(device), weights
        )
        return Dinov2Training(network, examples, seed)

    def build_graph(self, networks: Sequence[bytes]) -> bytes:
        from medalike.encoders.dinov2.graph import build_tuned_graph

        variant = load_network(self.weights, self.precision).variant
        return build_tuned_graph(self.weights, networks, SIDE, TUNED_DEPTHS, variant)

    def load_graph(self, graph: bytes) -> Classify:
        session = open_session(graph)

        def classify(picture: Picture) -> Floats:
            pixels = resize_square(picture[content_box(picture).slices], SIDE)
            views = (pixels, np.ascontiguousarray(pixels[:, ::-1]))  # it was trained on mirror images too
            return np.asarray(
                np.mean([np.vstack(session.run(None, {"pixels": view})) for view in views], axis=0)
            )

        def classify_all(pictures: Sequence[Picture]) -> Floats:
            with thread_pool(_MAX_THREADS) as threads:
                return np.array([*threads.map(classify, pictures)])

        return classify_all
