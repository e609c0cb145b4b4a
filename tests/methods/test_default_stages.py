import numpy as np
from sklearn.kernel_ridge import KernelRidge as ReferenceRidge

from medalike.descriptors.patches import GRID, WIDTH, Patches, encode
from medalike.methods import Examples, KernelRidge
from medalike.methods.encoder import MainAxes
from medalike.methods.rankers import unit_rows
from medalike.methods.vocabulary import Vocabulary
from medalike.records import Box

WHOLE = Box(0, 0, 100, 100), (100, 100)


def test_kernel_ridge_agrees_with_the_exact_solution():
    random = np.random.default_rng(0)
    classes = np.repeat([0, 1, 2], [50, 20, 10])
    rows = unit_rows(random.normal(size=(80, 12)) + np.eye(12)[classes])
    ridge = KernelRidge()
    kernel = rows @ rows.T + 1 + ridge.curvature * np.exp(ridge.sharpness * (rows @ rows.T - 1))
    reference = ReferenceRidge(alpha=ridge.penalty, kernel="precomputed")
    reference.fit(kernel, np.eye(3)[classes], sample_weight=80 / 3 / np.bincount(classes)[classes])
    scores = ridge.scores(ridge.fit(Examples(rows, classes, np.arange(80))), rows)
    np.testing.assert_allclose(scores, reference.predict(kernel), atol=5e-3)


def test_main_axes_keep_the_similarities_of_a_low_rank_archive():
    random = np.random.default_rng(0)
    vectors = (random.normal(size=(2000, 10)) @ random.normal(size=(10, 200)) + 5).astype(np.float32)
    projection = MainAxes(dimensions=16)
    features = projection.apply(projection.fit(vectors), vectors[:50])
    standard = unit_rows((vectors - vectors.mean(axis=0)) / vectors.std(axis=0))[:50]
    assert features.shape == (50, 16)
    np.testing.assert_allclose(features @ features.T, standard @ standard.T, atol=0.01)


def test_patches_take_under_16_kb_and_keep_each_tokens_direction():
    random = np.random.default_rng(0)
    offsets, mean = random.normal(size=(GRID * GRID, WIDTH)), 2 * random.normal(size=WIDTH)
    code = encode(mean + offsets, Box(10, 20, 100, 50), (100, 200))
    patches = Patches(code[None])
    assert code.nbytes <= 16_000
    np.testing.assert_allclose(patches.extents[0], [0.05, 0.2, 0.5, 0.5], atol=1e-4)
    # One bit keeps a correlation of sqrt(2 / pi) with a normal value.
    restored = patches.tokens(mean, np.ones(WIDTH))[0]
    assert (unit_rows(restored) * unit_rows(offsets)).sum(axis=1).min() > 0.74


def test_the_vocabulary_tells_which_images_hold_a_small_finding_anywhere():
    random = np.random.default_rng(0)
    tissues, finding = random.normal(size=(6, WIDTH)), random.normal(size=WIDTH)
    has_finding, codes = np.arange(60) % 2 == 0, []
    for present in has_finding:
        tokens = tissues[random.integers(6, size=GRID * GRID)] + 0.5 * random.normal(
            size=(GRID * GRID, WIDTH)
        )
        tokens[random.choice(len(tokens), 3 * present, replace=False)] = finding
        codes.append(encode(tokens, *WHOLE))
    vocabulary, codes = Vocabulary(), np.array(codes)
    features = vocabulary.apply(vocabulary.fit(codes[:40]), codes[40:])
    margins = features[has_finding[40:]].min(axis=0) - features[~has_finding[40:]].max(axis=0)
    assert margins.max() > 0.05
