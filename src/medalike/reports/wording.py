"""Phrases that the terminal and the contact sheet share."""

import re

from medalike.records import Answer


def printable(text: str) -> str:
    """Users' text on one line, without the control characters that would steer a terminal."""
    return "".join(each if each.isprintable() else "?" for each in re.sub(r"[^\S ]+", " ", text))


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def percent(probability: float) -> str:
    """Never 0% or 100%, which no archive can justify."""
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"


def scope_of_differential(answer: Answer) -> str:
    diagnoses = counted(answer.diagnoses_in_archive, "diagnosis", "diagnoses")
    return f"chooses only among the {diagnoses} in this archive"
