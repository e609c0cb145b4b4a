"""Checks the numbers among a method's options."""

from medalike.errors import MethodError


def require_between(option: str, value: float, lowest: float, highest: float) -> None:
    if not lowest <= value <= highest:
        raise MethodError(f"The option {option} cannot be {value}: choose from {lowest:g} to {highest:g}.")
