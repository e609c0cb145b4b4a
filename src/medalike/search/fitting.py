"""Assembles a `Retriever`: the features, then the ANN index, then the diagnosis model."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from medalike.arrays import Floats, Ints, in_chunks
from medalike.methods import Method
from medalike.records import OnProgress, Progress, ignore_progress
from medalike.search.ann import AnnIndex, Quantiser, fit_quantiser, is_worth_indexing
from medalike.search.diagnosis import DiagnosisModel, DiagnosisState, fit_diagnosis
from medalike.search.features import FeatureMap, fit_feature_map, project
from medalike.search.gallery import Gallery
from medalike.search.retriever import Retriever
from medalike.threads import one_blas_thread

ComputeRows = Callable[[Ints], NDArray[Any]]
MakeMatrix = Callable[[str, ComputeRows], NDArray[Any]]
"""Takes a matrix's name and a function that computes any of its rows, and return the whole matrix."""


@one_blas_thread()
def fit(
    method: Method,
    gallery: Gallery,
    *,
    feature_map: FeatureMap | None = None,
    quantiser: Quantiser | None = None,
    diagnosis: DiagnosisState | None = None,
    make_matrix: MakeMatrix | None = None,
    on_progress: OnProgress = ignore_progress,
) -> Retriever:
    """Fit a method to a gallery.

    Args:
        method: The stages to fit.
        gallery: The images, patients and labels to fit them on.
        feature_map: Used as it is if given, and otherwise fitted. So are `quantiser` and `diagnosis`.
        make_matrix: Lets the caller keep the matrices with a row for each image on disk. By default
            they are computed in memory.
        on_progress: Told of each step.
    """
    every_row = np.arange(len(gallery.groups))
    matrix = make_matrix or (lambda _, compute: np.concatenate([*map(compute, in_chunks(every_row))]))
    fitted_map, known = (feature_map, None) if feature_map else fit_feature_map(method, gallery)

    def features_of(rows: Ints) -> Floats:
        on_progress(Progress("Fitting the search", int(rows[0]), len(every_row)))
        if known is None:
            return project(method, fitted_map, gallery.stored, rows)
        places = np.searchsorted(known.rows, rows).clip(max=len(known.rows) - 1)
        features, is_new = known.features[places], known.rows[places] != rows
        if is_new.any():
            features[is_new] = project(method, fitted_map, gallery.stored, rows[is_new])
        return np.asarray(features)

    features, index = matrix("features", features_of), None
    if is_worth_indexing(method, *features.shape):
        fitted_quantiser = quantiser or fit_quantiser(features)
        lists = matrix("lists", lambda rows: fitted_quantiser.lists_of(features[rows]))
        codes = matrix("codes", lambda rows: fitted_quantiser.codes_of(features[rows]))
        index = AnnIndex(gallery, features, fitted_quantiser, lists, codes)
    if diagnosis is None:
        import scipy.linalg  # noqa: F401 - its own BLAS must be loaded to be limited

        on_progress(Progress("Learning from the archive", 0, None))
        with one_blas_thread():
            diagnosis = fit_diagnosis(method, gallery, features, index)
    return Retriever(method, gallery, fitted_map, features, DiagnosisModel(method, gallery, diagnosis), index)
