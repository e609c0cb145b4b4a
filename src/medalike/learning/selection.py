"""What the supervised feature selectors share."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from medalike.arrays import Floats, Ints, Mask


class SupervisedSelector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Checks the input and keeps the choice; a subclass makes it."""

    @abstractmethod
    def _choose(self, vectors: Floats, classes: Ints) -> Ints:
        """Column numbers, at least one. `classes` are numbered from 0 without gaps."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        vectors, labels = validate_data(self, X, y, dtype=[np.float64, np.float32])
        check_classification_targets(labels)
        chosen = self._choose(vectors, np.unique(labels, return_inverse=True)[1])
        self.support_ = np.isin(np.arange(vectors.shape[1]), chosen)
        return self

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
