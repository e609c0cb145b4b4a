"""Keeps the arrays of several fitted things in one flat mapping."""

from medalike.arrays import Arrays


def nested(name: str, arrays: Arrays) -> Arrays:
    return {f"{name}.{key}": array for key, array in arrays.items()}


def part(name: str, arrays: Arrays) -> Arrays:
    """What `nested` put in under this name; empty if nothing."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}
