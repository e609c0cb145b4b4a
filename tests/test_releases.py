"""What users stored with a released version must open whole."""

from pathlib import Path

import pytest
from released_archives import METHODS, answer_of, unpack, write_sources

from medalike import Archive
from medalike.encoders import open_encoder
from medalike.methods import load_method

# Fingerprints come from class and field names, so a rename would orphan every stored embedding.
FINGERPRINTS = {
    "encoder": "dinov2 910bc90b70f639e0585e67c3 int8 v1.1 float16",
    "encoder:numbers=float32": "dinov2 910bc90b70f639e0585e67c3 float32 v1.1 float16",
    "mdct-svm": "BlockDCT(transform='block', skip='dc', colour=True, size=True) v1 float32",
    "dst-gpk": "SineTransform(side=32, along='rows') v1 float32",
    "mcs-ipb": "Zones(k=5, gabor='sharpen', diffusion=10, region='brightest', measure='original') v1 float32",
    "gamma": "Gamma(components=3, inputs='all', background=False, densities='mixture') v1 float32",
    "firefly": "SplineWavelets(wavelet='bior2.2', features='energies') v1 float32",
}


@pytest.mark.parametrize("method", FINGERPRINTS)
def test_a_methods_fingerprint_is_the_released_one(method):
    assert load_method(method).descriptor.fingerprint == FINGERPRINTS[method]


def test_the_other_encoders_fingerprints_are_the_released_ones(tmp_path):
    assert open_encoder("dinov2-base").fingerprint == "dinov2 16dfe51e4139ea45f4c8e8f5 int8 v1.1 float16"
    (tmp_path / "model.onnx").write_bytes(b"")
    (tmp_path / "model.json").write_text('{"size": 8, "mean": [0.5], "std": [2]}')
    assert open_encoder(str(tmp_path / "model.onnx")).fingerprint == (
        "OnnxModel(digests=('e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855',), "
        "size=8, mean=(0.5,), std=(2.0,), output=None) v1 float16"
    )


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_released_archive_answers_as_it_did_with_its_sources_gone(number, tmp_path):
    released = unpack(number, tmp_path)
    with Archive.open(tmp_path) as archive:
        assert archive.status().methods == dict.fromkeys(METHODS, 7)
        for method in METHODS:
            rounding = 3e-3 if method == "encoder" else 1e-3  # its codebook is matched in 8 bits
            expected = [[*hit[:2], pytest.approx(hit[2], abs=rounding)] for hit in released[method]]
            assert answer_of(archive, method) == expected, method
        [entry] = archive.cohort(where="age>=43", text="cyst").entries
        assert entry.case.notes == "lesion 4"


@pytest.mark.parametrize("number", [1, 2, 3])
def test_todays_embeddings_meet_a_released_archives(number, tmp_path):
    unpack(number, tmp_path / "archive")
    write_sources(tmp_path / "scans")
    with Archive.open(tmp_path / "archive") as archive:
        for method in METHODS:
            first = archive.search(tmp_path / "scans" / "1.dcm", method=method, same_patient=True).hits[0]
            # Another processor may round the encoder's 8-bit products otherwise.
            least = 0.98 if method == "encoder" else 0.9999
            assert (Path(first.path).name, first.similarity > least) == ("1.dcm", True), method
        assert archive.set_labels(first.id, "scar").labels == ["scar"]
        assert not archive.check().problems
