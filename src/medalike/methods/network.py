"""A perceptron with one hidden layer, trained by back-propagation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from medalike.arrays import Arrays, Floats
from medalike.methods.fitting import fit_quietly
from medalike.methods.method import Classifier, Examples
from medalike.methods.projections import Standardised


def export(perceptron: Any) -> Arrays:
    """The weights of a fitted `MLPClassifier` that has one layer of tanh units."""
    (hidden, output), (hidden_bias, output_bias) = perceptron.coefs_, perceptron.intercepts_
    if output.shape[1] == 1:
        # For two classes scikit-learn keeps one logit: the second class against the first.
        output, output_bias = output * [-0.5, 0.5], output_bias * [-0.5, 0.5]
    return {"hidden": hidden, "hidden_bias": hidden_bias, "output": output, "output_bias": output_bias}


def forward(weights: Arrays, vectors: Floats) -> Floats:
    """Rows x classes of logits: their softmax is the network's probability."""
    activations = np.tanh(vectors @ weights["hidden"] + weights["hidden_bias"])
    return np.asarray(activations @ weights["output"] + weights["output_bias"])


@dataclass(frozen=True)
class Network(Classifier):
    """Standardises its inputs, and weighs every diagnosis alike."""

    hidden: int = 32
    penalty: float = 1.0
    """On the squared weights."""
    iterations: int = 200
    seed: int = 0

    def fit(self, examples: Examples) -> Arrays:
        from sklearn.neural_network import MLPClassifier
        from sklearn.utils.class_weight import compute_sample_weight

        scaling = Standardised().fit(examples.vectors)
        perceptron = MLPClassifier(
            (self.hidden,),
            activation="tanh",
            solver="lbfgs",
            alpha=self.penalty,
            max_iter=self.iterations,
            random_state=self.seed,
        )
        fit_quietly(
            perceptron,
            Standardised().apply(scaling, examples.vectors),
            examples.classes,
            sample_weight=compute_sample_weight("balanced", examples.classes),
        )
        return scaling | export(perceptron)

    def scores(self, fitted: Arrays, vectors: Floats) -> Floats:
        return forward(fitted, Standardised().apply(fitted, vectors))
