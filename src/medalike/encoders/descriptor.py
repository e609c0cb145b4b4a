"""The `Descriptor` interface, and the values that pass through it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from threading import RLock
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from medalike.arrays import Floats, Ints, Picture
from medalike.encoders.patches import PatchGrid
from medalike.encoders.preprocessing import content_box, probe_picture
from medalike.encoders.runtime import Gpu
from medalike.encoders.tuning import Tuner
from medalike.errors import DeviceError, MedalikeError, MethodError
from medalike.records import Box

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Precision = Literal["int8", "float32"]
"""The arithmetic of a network's matrix products. Users choose it with the method option `numbers=`."""

_MAX_GPU_ERROR = 0.01
"""How far a GPU's vector may lie from the CPU's, as a share of its length."""
_one_at_a_time = RLock()


class Rows(Protocol):
    """A matrix that is read by row numbers: an array, or a view that fetches rows from the store."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Ints, /) -> NDArray[Any]: ...


def as_array(rows: Rows) -> NDArray[Any]:
    """Returns all the rows as one array in memory."""
    return rows if isinstance(rows, np.ndarray) else rows[np.arange(len(rows))]


@dataclass(frozen=True)
class Embeddings:
    """The embeddings of several pictures, one picture a row."""

    vectors: Rows
    patches: Rows | None = None
    """The quantised patch tokens, which `patches.Patches` decodes. None if the descriptor has no patches."""

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, rows: Ints) -> "Embeddings":
        """Returns these rows, in memory."""
        return Embeddings(self.vectors[rows], None if self.patches is None else self.patches[rows])

    @staticmethod
    def joined(parts: Sequence["Embeddings"]) -> "Embeddings":
        """Returns the rows of all the parts, in order, with the vectors in float32."""
        vectors = np.concatenate([as_array(part.vectors) for part in parts], dtype=np.float32)
        patches = [as_array(part.patches) for part in parts if part.patches is not None]
        return Embeddings(vectors, np.concatenate(patches) if patches else None)


class Preprocessed(NamedTuple):
    """A network's input: the part in `box` of a picture of this `shape`, resized to `pixels`."""

    pixels: Picture
    box: Box
    shape: tuple[int, ...]


EmbedBatch = Callable[[Sequence[Preprocessed]], list[Embeddings]]
"""Embeds a batch of pictures on a GPU, and returns a one-row `Embeddings` for each."""


@dataclass(frozen=True)
class Stage:
    """One panel of an `explain` figure.

    Attributes:
        title: The panel's heading.
        draw: Draws the panel on the Matplotlib axes that it is given.
    """

    title: str
    draw: Callable[["Axes"], object]

    @classmethod
    def of_image(cls, title: str, image: np.ndarray, colours: str = "gray") -> "Stage":
        """Makes a panel that shows an image.

        Args:
            title: The panel's heading.
            image: Rows x columns, or rows x columns x 3 for RGB.
            colours: The Matplotlib colour map for an image that is not RGB.

        Returns:
            The panel.
        """

        def draw(axes: "Axes") -> None:
            axes.imshow(image, cmap=colours)
            axes.set_axis_off()

        return cls(title, draw)


class Descriptor(ABC):
    """Turns a picture into a vector that depends on that picture alone.

    A subclass needs only `describe`. Make it a frozen dataclass whose fields are its options: it is pickled
    for worker processes, and its class name and fields become part of the fingerprint.

    It declares anything else that it can do by setting a class attribute and writing the methods beside it:

    - `patch_grid`: `patch_tokens`. Search by region and the codebook then use its patches.
    - `runs_on_gpu`: `preprocess` and `_load_on_gpu`. `index --device cuda` then accepts it.
    - `compute_precisions`: `with_precision`. The option `numbers=` then chooses among them.
    - `has_text_side`: `embed_text`. `search --looks-like` then works.
    - `input_side`. `index` may then decode large images at reduced resolution.
    - `tuner`: a `Tuner` of its own. `medalike adapt` then works.

    Example:
        >>> from dataclasses import dataclass
        >>> @dataclass(frozen=True)
        ... class Histogram(Descriptor):
        ...     bins: int = 4
        ...
        ...     def describe(self, picture):
        ...         return np.histogram(picture, self.bins, (0, 256))[0] / picture.size
        >>> Histogram().vector(np.array([[0, 0], [100, 255]], np.uint8)).tolist()
        [0.5, 0.25, 0.0, 0.25]
        >>> Histogram().fingerprint
        'Histogram(bins=4) v1 float32'
    """

    version: ClassVar[int] = 1
    """Raise it whenever the same picture would get another vector."""

    precision: ClassVar[str] = "float32"
    """The NumPy type in which vectors are stored, whatever the precision in which they are computed."""

    patch_grid: ClassVar[PatchGrid | None] = None
    """The shape of the patch tokens that are stored with each vector, or None if there are none."""

    runs_on_gpu: ClassVar[bool] = False
    """Whether `on_gpu` works."""

    compute_precisions: ClassVar[tuple[Precision, ...]] = ()
    """The precisions that it can be asked to compute in, if any. A GPU needs float32 among them."""

    embeds_pictures: ClassVar[bool] = True
    """False for embeddings that were computed elsewhere. A query must then be stored, or be a vector."""

    runs_in_workers: ClassVar[bool] = True
    """If not, `index` calls `embed_many` in its own process, and the workers only decode."""

    is_thread_safe: ClassVar[bool] = False
    """Whether several threads may call `describe` at once, as for the slices of a query."""

    def __repr__(self) -> str:
        return f"{type(self).__qualname__}({vars(self)})"

    @property
    def title(self) -> str:
        """What messages call it."""
        return type(self).__name__

    @property
    def fingerprint(self) -> str:
        """Identifies the embedding space. Vectors with different fingerprints are never compared."""
        return f"{self!r} v{self.version} {self.precision}"

    @property
    def has_text_side(self) -> bool:
        """Whether `embed_text` works."""
        return False

    @property
    def input_side(self) -> int | None:
        """The side to which it shrinks a picture's `content_box` before all else, or None if it does not."""
        return None

    @property
    def tuner(self) -> Tuner | None:
        """What fine-tunes its network, or None if that cannot be done."""
        return None

    def matched_to(self, spaces: Mapping[str, str | None]) -> Self:
        """Returns itself with its fingerprint in an archive, if it cannot work that out alone.

        `spaces` maps the archive's fingerprints to the names of their encoders.
        """
        return self

    def prepare(self) -> None:  # noqa: B027
        """Downloads, loads and checks whatever `describe` needs. It is called before workers start."""

    def preload(self) -> None:  # noqa: B027
        """May start in the background what `prepare` would wait for. It leaves any failure to `prepare`."""

    @abstractmethod
    def describe(self, picture: Picture) -> Floats:
        """Computes the vector of one picture.

        Args:
            picture: A `uint8` array of any size: rows x columns, or rows x columns x 3 for RGB.

        Returns:
            A flat vector of finite numbers, of the same length for every picture.
        """

    def _describe_in_turn(self, picture: Picture) -> Floats:
        with nullcontext() if self.is_thread_safe else _one_at_a_time:
            return self.describe(picture)

    def vector(self, picture: Picture) -> Floats:
        """Returns the result of `describe` in the stored precision, or raises `MethodError` if it is bad."""
        try:
            with np.errstate(over="ignore"):
                vector = np.asarray(self._describe_in_turn(picture), self.precision)
        except MedalikeError:
            raise
        except Exception as error:
            raise MethodError(f"{self.title} failed on a picture ({error!r}); mend it.") from error
        if vector.ndim != 1 or not vector.size or not np.isfinite(vector).all():
            raise MethodError(f"{self.title} must give a flat vector of finite numbers; mend it.")
        return vector

    def embed(self, picture: Picture) -> Embeddings:
        """Returns what an archive stores for the picture, as one row: its vector, and any patches.

        An encoder overrides this to get both from one pass through its network.
        """
        vectors = self.vector(picture)[None]
        if not self.patch_grid:
            return Embeddings(vectors)
        box = content_box(picture)
        tokens = np.hstack(list(self.patch_tokens(picture, box)))
        return Embeddings(vectors, self.patch_grid.encode(tokens, box, picture.shape)[None])

    def embed_many(self, pictures: Sequence[Picture]) -> list[Embeddings]:
        """Returns what `embed` does for each picture. An encoder overrides this to work in batches."""
        return [self.embed(picture) for picture in pictures]

    def embed_text(self, words: str) -> Floats:
        """Returns a unit vector that lies near those of the pictures which look like the words."""
        raise MethodError(
            "--looks-like needs an encoder that has a text side; index with one, such as --encoder "
            "hf:google/siglip-base-patch16-224, or search the reports with --text."
        )

    def patch_tokens(self, picture: Picture, box: Box) -> Floats:
        """Returns layers x patches x channels for the part of the picture in `box`.

        Patches run row by row, and the deepest layer comes last.
        """
        raise NotImplementedError(f"{type(self).__name__} has no patches")

    def with_precision(self, precision: Precision) -> Self:
        """Returns the same descriptor computing in `precision`, or itself if it offers no choice."""
        return self

    def preprocess(self, picture: Picture) -> Preprocessed:
        """Crops and resizes a picture for the GPU. It runs in worker processes, and loads no network."""
        raise NotImplementedError(f"{type(self).__name__} does not run on a GPU")

    def _load_on_gpu(self, gpu: Gpu) -> EmbedBatch:
        """Loads the network on the GPU, and returns the function that runs it."""
        raise NotImplementedError(f"{type(self).__name__} does not run on a GPU")

    def on_gpu(self, gpu: Gpu) -> EmbedBatch:
        """Returns a function that gives what `embed` would, to within rounding, for a batch at a time.

        Its vectors are stored under the same fingerprint as the CPU's, so the two are first compared on two
        test pictures. Raises `DeviceError` if they differ, or if the GPU cannot be used.
        """
        gpu.check()
        self.prepare()
        unchecked = self._load_on_gpu(gpu)
        mismatch = (
            f"The GPU {gpu} gives other vectors than the processor, and none of those is stored; update its "
            "driver and onnxruntime-gpu, or give --device cpu."
        )

        def embed_batch(pictures: Sequence[Preprocessed]) -> list[Embeddings]:
            with np.errstate(all="ignore"):
                embeddings = unchecked(pictures)
            if not all(np.isfinite(as_array(each.vectors)).all() for each in embeddings):
                raise DeviceError(mismatch)
            return embeddings

        grey = probe_picture(200)
        probes = [grey, np.dstack([grey.T, grey, 255 - grey])]
        for probe, found in zip(probes, embed_batch([*map(self.preprocess, probes)]), strict=True):
            expected = self.describe(probe)
            if np.linalg.norm(as_array(found.vectors)[0] - expected) > _MAX_GPU_ERROR * np.linalg.norm(
                expected
            ):
                raise DeviceError(mismatch)
        return embed_batch

    def stages(self, picture: Picture) -> list[Stage]:
        """Shows the steps from picture to vector, for `explain`.

        Args:
            picture: The picture to explain.

        Returns:
            One panel for each step. By default there is one, which plots the vector.
        """
        vector = self._describe_in_turn(picture)
        return [Stage(f"Vector ({len(vector)} values)", lambda axes: axes.plot(vector, linewidth=0.6))]

    def chosen_stages(self, picture: Picture, columns: Ints) -> list[Stage]:
        """Shows where in the picture the selected features come from, for `explain`.

        Args:
            picture: The picture to explain.
            columns: The numbers of the columns that the method's selector chose.

        Returns:
            Further panels. By default there are none.
        """
        return []
