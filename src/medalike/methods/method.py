"""The `Method` record, and the base class of each stage that follows the descriptor."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from medalike.arrays import Arrays, Floats, Ints
from medalike.encoders import Descriptor
from medalike.errors import MethodError
from medalike.methods.codebook import Codebook
from medalike.methods.whitening import Whitening


@dataclass(frozen=True)
class Examples:
    """The labelled rows that a selector or a classifier is fitted on.

    An image with several diagnoses has one row for each.
    """

    vectors: Floats
    """Rows x features, after the projection and, for a classifier, after the selector."""
    classes: Ints
    """Each row's diagnosis, numbered from 0 without gaps. There are at least two classes."""
    groups: Ints
    """Each row's patient, as a number. Keep a patient's rows together if you cross-validate."""
    weights: Floats | None = None
    """If given, how much each row should count. The slices of one labelled scan add up to 1."""


class Projection(ABC):
    """Maps embeddings to the space in which images are compared. It is fitted without labels.

    A subclass implements `fit` and `apply`. `Standardised` and `Unchanged` are ready-made.
    """

    @abstractmethod
    def fit(self, vectors: Floats) -> Arrays:
        """Learns the mapping from the archive's embeddings.

        Args:
            vectors: Images x embedding length. For a large archive this is a sample.

        Returns:
            The fitted state, as a dictionary of NumPy arrays. It may be empty.
        """

    @abstractmethod
    def apply(self, fitted: Arrays, vectors: Floats) -> Floats:
        """Projects embeddings.

        Args:
            fitted: The dictionary that `fit` returned.
            vectors: Images x embedding length. Rows come in chunks, so the result for a row must not
                depend on the other rows.

        Returns:
            Images x features.
        """


class Selector(ABC):
    """Chooses the projected features that the classifier and the ranker see. It is fitted with labels.

    A subclass implements `choose`. The `selector` option of any method names a ready-made one.
    """

    @abstractmethod
    def choose(self, examples: Examples) -> Ints:
        """Chooses the features to keep.

        Args:
            examples: The labelled training rows.

        Returns:
            At least one column number of `examples.vectors`, in ascending order.
        """


class Classifier(ABC):
    """Scores each diagnosis for an image.

    A subclass implements `fit` and `scores`. The scores need not be probabilities: the search fits the
    classifier on several folds of the patients, and calibrates its scores on the patients held out.
    `KernelRidge` is ready-made, and the `classifier` option of any method names others.
    """

    max_rows: ClassVar[int] = 10_000
    """The most rows that `fit` receives. Beyond that, the commonest diagnoses are thinned first."""

    fits_in_threads: ClassVar[bool] = False
    """Whether `fit` is thread-safe, so that several folds may be fitted at once."""

    @abstractmethod
    def fit(self, examples: Examples) -> Arrays:
        """Learns to tell the classes apart.

        Args:
            examples: The labelled training rows.

        Returns:
            The fitted state, as a dictionary of NumPy arrays.
        """

    @abstractmethod
    def scores(self, fitted: Arrays, vectors: Floats) -> Floats:
        """Scores every class for each row.

        Args:
            fitted: The dictionary that `fit` returned.
            vectors: Rows x features.

        Returns:
            Rows x classes. Higher means likelier, as with log-probabilities or margins.
        """


class Ranker(ABC):
    """Orders the stored images for a query.

    An image's score is its `similarity` to the query plus the `bonus` of the diagnoses that are predicted
    for it. A subclass implements those two. `Cosine` and `Distance` are ready-made.
    """

    prunes_by_label: ClassVar[bool] = False
    """Whether a labelled image gets the bonus of its own label instead. Hits then repeat the prediction."""

    @abstractmethod
    def similarity(self, query: Floats, stored: Floats) -> Floats:
        """Compares one query with stored images.

        Args:
            query: The query's features, as one vector.
            stored: Images x features. Rows come in chunks, so the result for a row must not depend on
                the other rows.

        Returns:
            One value from -1 to 1 for each stored row. A copy of the query gets 1.
        """

    def similarities(self, queries: Floats, stored: Floats) -> Floats:
        """Compares several queries with stored images. Override it if they can be compared all at once.

        Args:
            queries: Queries x features.
            stored: Images x features.

        Returns:
            Queries x images, with each row as `similarity` gives it.
        """
        return np.array([self.similarity(query, stored) for query in queries], np.float32)

    @abstractmethod
    def bonus(self, probabilities: Floats) -> Floats:
        """Says how much each diagnosis raises the score of an image that is predicted to have it.

        Args:
            probabilities: The query's probability of each diagnosis.

        Returns:
            One value for each diagnosis, on the scale of the similarities. Zeros rank by similarity alone.
        """


@dataclass(frozen=True, kw_only=True)
class Method:
    """A retrieval method: a descriptor, a projection, a ranker and, optionally, four more stages.

    Example:
        This method compares images by their histograms.

        >>> from medalike.methods import Cosine, Unchanged
        >>> @dataclass(frozen=True)
        ... class Histogram(Descriptor):
        ...     bins: int = 4
        ...
        ...     def describe(self, picture):
        ...         return np.histogram(picture, self.bins, (0, 256))[0] / picture.size
        >>> method = Method(descriptor=Histogram(), projection=Unchanged(), ranker=Cosine())

        An archive runs the stages for you. By hand, a dark and a bright picture compare like this:

        >>> pictures = [np.full((8, 8), grey, np.uint8) for grey in (10, 240)]
        >>> embeddings = np.array([method.descriptor.describe(picture) for picture in pictures])
        >>> features = method.projection.apply(method.projection.fit(embeddings), embeddings)
        >>> method.ranker.similarity(features[0], features).tolist()
        [1.0, 0.0]
    """

    descriptor: Descriptor
    """Turns a picture into the embedding that the archive stores."""
    projection: Projection
    """Maps embeddings to features."""
    ranker: Ranker
    """Compares features, and weighs the likely diagnoses."""
    codebook: Codebook | None = None
    """Appends bag-of-visual-words features, if the descriptor has patch tokens."""
    whitening: Whitening | None = None
    """Plays down the features that vary within a patient, or between near neighbours."""
    selector: Selector | None = None
    """Keeps some of the features. Without one, all are kept."""
    classifier: Classifier | None = None
    """Scores the diagnoses. Without one, the nearest neighbours vote."""

    @property
    def fingerprint(self) -> str:
        """A text that is the same for methods whose stages and options all are."""
        return re.sub(r" at 0x\w+", "", str(vars(self) | {"descriptor": self.descriptor.fingerprint}))

    @property
    def learns_in_threads(self) -> bool:
        """Whether the stages that learn from labels are known to be thread-safe."""
        return not self.selector and (not self.classifier or self.classifier.fits_in_threads)


def require_between(option: str, value: float, lowest: float, highest: float) -> None:
    """Raises `MethodError` unless a method's numeric option lies in the closed range."""
    if not lowest <= value <= highest:
        raise MethodError(f"The option {option} cannot be {value}: choose from {lowest:g} to {highest:g}.")
