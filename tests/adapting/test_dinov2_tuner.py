"""Fine-tuning in PyTorch, and running the result on ONNX Runtime, with a tiny random DINOv2."""

import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load, save_file
from synthetic_pictures import blobs

from medalike.encoders import open_encoder
from medalike.encoders.tuning import TrainingSet
from medalike.errors import DeviceError, MethodError

WIDTH, LAYERS = 64, 4


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("dinov2"), np.random.default_rng(0)
    linear = {"embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14)}
    tensors = {"embeddings.cls_token": (1, 1, WIDTH), "embeddings.position_embeddings": (1, 17, WIDTH)}
    tensors = {name: random.normal(0, 0.1, shape) for name, shape in tensors.items()}
    for prefix in (f"encoder.layer.{layer}." for layer in range(LAYERS)):
        attention = [f"attention.attention.{part}" for part in ("query", "key", "value")]
        linear |= {prefix + name: (WIDTH, WIDTH) for name in (*attention, "attention.output.dense")}
        linear |= {f"{prefix}mlp.fc1": (2 * WIDTH, WIDTH), f"{prefix}mlp.fc2": (WIDTH, 2 * WIDTH)}
        for name in ("norm1.weight", "norm2.weight", "layer_scale1.lambda1", "layer_scale2.lambda1"):
            tensors[prefix + name] = random.uniform(0.5, 1, WIDTH)
        tensors |= {f"{prefix}norm{n}.bias": random.normal(0, 0.1, WIDTH) for n in (1, 2)}
    for name, shape in linear.items():
        tensors[f"{name}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        tensors[f"{name}.bias"] = random.normal(0, 0.1, shape[0])
    save_file({name: each.astype(np.float32) for name, each in tensors.items()}, folder / "model.safetensors")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEDALIKE_CACHE", str(folder / "cache"))
        yield str(folder)


def tinted(number):
    """Discs that are reddish if the number is even, and otherwise greenish."""
    picture = blobs(168, number) // 4 + 30
    picture[..., number % 2] += 120
    return picture


def examples(*, exclusive=True):
    """The last picture is held out, and the third diagnosis belongs to another kind."""

    def picture(row):
        assert row < 12
        return tinted(row)

    targets = np.eye(3, dtype=np.float32)[np.arange(13) % 2]
    possible = np.tile([True, True, False], (13, 1))
    return TrainingSet(picture, targets, possible, np.full(13, exclusive), np.r_[np.ones(12), 0])


def trained(model, steps=8, **options):
    training = open_encoder(model).tuner.start(examples(**options), None, 0, "cpu")
    for step in range(steps):
        training.step(step / steps)
    return training.weights()


@pytest.fixture(scope="module")
def weights(model):
    return trained(model)


@pytest.mark.torch
@pytest.mark.parametrize("exclusive", [True, False])
def test_it_learns_only_the_diagnoses_of_the_kind(model, weights, exclusive):
    tuner, weights = open_encoder(model).tuner, weights if exclusive else trained(model, exclusive=False)
    classify = tuner.load_graph(tuner.build_graph([weights]))
    assert classify([*map(tinted, range(100, 110))])[:, 0, :2].argmax(axis=1).tolist() == [0, 1] * 5
    assert not load(weights)["head.weight"][2].any()
    assert {name.split(".")[2] for name in load(weights) if name.startswith("encoder")} == {"1", "2"}


@pytest.mark.torch
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.002), ("int8", 0.1)])
def test_the_graph_gives_pytorchs_logits_for_each_network(model, weights, precision, tolerance, monkeypatch):
    import torch

    from medalike.encoders.dinov2.transformer import Transformer
    from medalike.encoders.dinov2.tuner import TUNED_DEPTHS

    monkeypatch.setattr(Transformer, "_has_bfloat16", lambda _: False)
    encoder, networks, picture = open_encoder(model, precision), [weights, trained(model, 1)], tinted(50)
    [found] = encoder.tuner.load_graph(encoder.tuner.build_graph(networks))([picture])
    for network, logits in zip(networks, found, strict=True):
        transformer = Transformer(encoder.weights, 168, TUNED_DEPTHS, 3, torch.device("cpu"), network)
        views = torch.tensor(np.stack([picture, picture[:, ::-1]]) / np.float32(255)).permute(0, 3, 1, 2)
        expected = transformer.logits(views.contiguous(), torch.arange(144).expand(2, -1), momentum=0)
        assert logits == pytest.approx(expected.mean(0).tolist(), abs=tolerance)


@pytest.mark.torch
def test_a_low_rank_layer_has_the_output_and_the_gradients_of_its_changed_weights(monkeypatch):
    import torch

    from medalike.encoders.dinov2 import low_rank

    monkeypatch.setattr(low_rank, "RANK", 3)
    random = np.random.default_rng(0)
    weight, bias, rows, factor, mixing = (
        torch.tensor(random.normal(1, 1, shape), dtype=torch.float32)
        for shape in ((5, 7), 5, (4, 9, 7), (5, 4), (4, 9, 5))
    )
    layer = low_rank.LowRankLinear(weight, bias, rows)

    def dense(factor):
        layer.factor = factor
        return rows @ (weight + layer.changes()[0]).T + bias + layer.changes()[1]

    rows.requires_grad_()
    expected, learning = dense(factor), factor.clone().requires_grad_()
    # The output is linear in the factor, so a difference gives its gradient.
    steps = torch.eye(factor.numel()).view(-1, *factor.shape)
    of_factor = torch.stack([((dense(factor + each) - expected) * mixing).sum() for each in steps])
    layer.factor = learning
    found = torch.autograd.grad(layer(rows), [rows, learning], mixing)
    assert torch.allclose(layer(rows), expected, atol=1e-4)
    assert torch.allclose(found[0], torch.autograd.grad(expected, rows, mixing)[0], atol=1e-4)
    assert torch.allclose(found[1].ravel(), of_factor, atol=1e-2)


@pytest.mark.torch
def test_the_layers_learn_more_slowly_in_a_long_training_and_among_several_kinds(model):
    def first_change(pictures, steps):
        training = open_encoder(model).tuner.start(pictures, None, 0, "cpu")
        for step in range(2):  # the head starts at zero, so the first step moves only that
            training.step(step / steps)
        return math.hypot(
            *(np.linalg.norm(w.astype(float)) for n, w in load(training.weights()).items() if "encoder" in n)
        )

    one_kind = examples()
    two_kinds = replace(one_kind, possible=one_kind.possible | (np.arange(13) < 6)[:, None])
    full = first_change(one_kind, 100)
    assert first_change(one_kind, 500) == pytest.approx(full)
    assert first_change(one_kind, 2000) == pytest.approx(full / 2, rel=0.01)
    assert first_change(two_kinds, 100) == pytest.approx(full / math.sqrt(2), rel=0.15)


@pytest.mark.torch
def test_blank_pictures_give_finite_weights(model):
    blank = replace(examples(), picture=lambda _: np.zeros((32, 32), np.uint8))
    training = open_encoder(model).tuner.start(blank, None, 0, "cpu")
    training.step(0)
    assert all(np.isfinite(each).all() for each in load(training.weights()).values())


@pytest.mark.torch
def test_a_training_goes_on_from_its_weights(model, weights):
    again = load(open_encoder(model).tuner.start(examples(), weights, 1, None).weights())
    assert all(np.allclose(again[name], change, atol=1e-6) for name, change in load(weights).items())


@pytest.mark.torch
@pytest.mark.parametrize("device", ["cuda:99", "tpu"])
def test_a_device_that_is_not_there_is_refused(model, device):
    with pytest.raises(DeviceError, match="cpu"):
        open_encoder(model).tuner.start(examples(), None, 0, device)


@pytest.mark.torch
def test_tuned_weights_run_without_pytorch(model, weights):
    program = (
        "import sys; sys.modules['torch'] = None\n"
        "import numpy; from medalike.encoders import open_encoder\n"
        "tuner = open_encoder(sys.argv[1]).tuner\n"
        "graph = tuner.build_graph([sys.stdin.buffer.read()])\n"
        "print(tuner.load_graph(graph)([numpy.eye(9, dtype='u1')]).shape)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, model], input=weights, capture_output=True, check=True
    )
    assert done.stdout.strip() == b"(1, 1, 3)"


def test_without_pytorch_one_sentence_says_how_to_install_it(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MethodError, match=r"\[torch\]"):
        open_encoder(model).tuner.start(examples(), None, 0, None)


def test_damaged_weights_get_one_sentence(model):
    with pytest.raises(MethodError, match="--revert"):
        open_encoder(model).tuner.build_graph([b"not weights"])
