"""The IPB classifier's network, with NumPy alone: one layer of sigmoid units, trained by back-propagation."""

from typing import Literal, TypeAlias

import numpy as np

from medalike.arrays import Arrays, Floats, Ints

Loss: TypeAlias = Literal["squared", "margin"]

BATCH = 64
HIDDEN, STEPS, RATE, DECAY = 32, 1000, 0.03, 3e-4


def sigmoid(values: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * values))


def outputs(network: Arrays, vectors: Floats) -> Floats:
    """Rows x classes: what each output unit receives, before its sigmoid."""
    return _forward(network, (vectors - network["mean"]) * network["gain"])[1]


def gradients(layers: Arrays, inputs: Floats, targets: Floats, loss: Loss) -> Arrays:
    """The slope, in each weight, of half the squared error, averaged over the rows.

    `targets` is 1 for a row's class and 0 for the others. With `squared`, the error is the sigmoid
    output's distance from its target. With `margin`, it is how far the output falls short of +1 or -1.
    """
    hidden, received = _forward(layers, inputs)
    if loss == "squared":
        fired = sigmoid(received)
        error = fired * (1 - fired) * (fired - targets) / len(inputs)
    else:
        sides = 2 * targets - 1
        error = -sides * np.maximum(1 - sides * received, 0) / len(inputs)
    hidden_error = hidden * (1 - hidden) * (error @ layers["output_weights"].T)
    return {
        "hidden_weights": inputs.T @ hidden_error,
        "hidden_biases": hidden_error.sum(axis=0),
        "output_weights": hidden.T @ error,
        "output_biases": error.sum(axis=0),
    }


def train(
    vectors: Floats,
    classes: Ints,
    *,
    hidden: int,
    loss: Loss,
    steps: int = STEPS,
    rate: float = RATE,
    decay: float = DECAY,
    seed: int,
) -> Arrays:
    """Adam, with a step size that falls to zero, on batches that draw every class equally often."""
    random = np.random.default_rng(seed)
    mean, deviation = vectors.mean(axis=0, dtype=np.float64), vectors.std(axis=0, dtype=np.float64)
    varies = deviation > 1e-6 * np.abs(mean) + 1e-12
    gain = np.divide(1, deviation, out=np.zeros_like(deviation), where=varies)
    inputs = np.asarray((vectors - mean) * gain, np.float32)
    counts = np.bincount(classes)
    targets = np.eye(len(counts), dtype=np.float32)[classes]

    width = inputs.shape[1]
    layers: Arrays = {
        "hidden_weights": random.standard_normal((width, hidden), np.float32) / width**0.5,
        "hidden_biases": np.zeros(hidden, np.float32),
        "output_weights": random.standard_normal((hidden, len(counts)), np.float32) / hidden**0.5,
        "output_biases": np.zeros(len(counts), np.float32),
    }
    # A unit adds up the steps of all its inputs, so wide vectors need shorter ones.
    rates = dict.fromkeys(layers, rate) | {"hidden_weights": rate * min(1, (32 / width) ** 0.5)}
    momenta = {name: np.zeros_like(layer) for name, layer in layers.items()}
    squares = {name: np.zeros_like(layer) for name, layer in layers.items()}
    batches = random.choice(len(inputs), (steps, BATCH), p=1 / (counts[classes] * len(counts)))
    for step, batch in enumerate(batches, start=1):
        pace = (1 - (step - 1) / steps) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        for name, slope in gradients(layers, inputs[batch], targets[batch], loss).items():
            if name.endswith("weights"):
                slope += decay * layers[name]
            momenta[name] += 0.1 * (slope - momenta[name])
            squares[name] += 0.01 * (slope**2 - squares[name])
            layers[name] -= pace * rates[name] * momenta[name] / (np.sqrt(squares[name]) + 1e-8)
    return {"mean": mean, "gain": gain, **layers}


def _forward(layers: Arrays, inputs: Floats) -> tuple[Floats, Floats]:
    hidden = sigmoid(inputs @ layers["hidden_weights"] + layers["hidden_biases"])
    return hidden, hidden @ layers["output_weights"] + layers["output_biases"]
