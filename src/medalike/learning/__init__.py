"""scikit-learn estimators: selectors, kernels, classifiers and mixtures."""
