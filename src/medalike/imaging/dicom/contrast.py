"""What a DICOM header says of how to show a grey frame."""

import re

import numpy as np
from pydicom import Dataset

from medalike.imaging.contrast import Contrast, Curve, Rescale, Table
from medalike.imaging.dicom.elements import binary, code, number, numbers
from medalike.imaging.dicom.groups import Groups
from medalike.imaging.dicom.tables import full_scale, grey_table
from medalike.imaging.header import Header
from medalike.imaging.hounsfield import looks_like_ct
from medalike.imaging.pixels import Pixels
from medalike.imaging.window import Window

_DERIVED_MAP = re.compile(
    r"\b(PERFUSION|R?CB[FV]|MTT|TTP|TMAX|EFF_ATOMIC_NUM|ELECTRON_DENSITY|MAT_SPECIFIC)\b"
)


def read_contrast(groups: Groups, header: Header, frame: int, pixels: Pixels) -> Contrast:
    dataset = groups.dataset
    is_signed = pixels.dtype.kind != "u"
    to_units, unit = _modality_curve(groups.places(frame, "PixelValueTransformationSequence"), is_signed)
    can_be_negative = isinstance(to_units, Rescale) and (is_signed or to_units.intercept < 0)
    saved = (
        _saved_curve(place, signed=can_be_negative, is_float=pixels.dtype.kind == "f")
        for place in groups.places(frame, "FrameVOILUTSequence")
    )
    may_be_ct = header.modality == "CT" and not (header.is_scout or header.is_screen) and pixels.itemsize > 1
    return Contrast(
        to_units=to_units,
        saved=next(filter(None, saved), None),
        # Both say the same thing, so a file with both is inverted once.
        inverted=code(dataset, "PhotometricInterpretation") == "MONOCHROME1"
        or code(dataset, "PresentationLUTShape") == "INVERSE",
        padding=_padding(dataset, pixels),
        is_hounsfield=may_be_ct and _is_hounsfield(groups.frame_type(frame), to_units, unit, pixels),
    )


def _modality_curve(places: list[Dataset], is_signed: bool) -> tuple[Curve, str | None]:
    """Stored values to units, and the name of the unit: None where the file gives no rescale."""
    for place in places:
        if table := grey_table(place, "ModalityLUTSequence", signed=is_signed):
            return table, None
        slope, intercept = number(place, "RescaleSlope"), number(place, "RescaleIntercept")
        if slope or intercept is not None:
            return Rescale(slope or 1.0, intercept or 0.0), code(place, "RescaleType")
    return Rescale(), None


def _saved_curve(place: Dataset, *, signed: bool, is_float: bool) -> Curve | None:
    function = code(place, "VOILUTFunction")
    for center, width in zip(numbers(place, "WindowCenter"), numbers(place, "WindowWidth"), strict=False):
        if width > 0 and function == "SIGMOID":
            return Window(center, width, "SIGMOID")
        if width > 0:
            return Window(
                center, width, "LINEAR_EXACT" if is_float or function == "LINEAR_EXACT" else "LINEAR"
            )
    if table := grey_table(place, "VOILUTSequence", signed=signed):
        return Table(table.first, table.entries / full_scale(table.entries.max()))
    return None


def _padding(dataset: Dataset, pixels: Pixels) -> tuple[float, float] | None:
    # Read with the pixels' sign, since files often give -2000 as the unsigned 63536.
    prefix, kind = "", f"{pixels.dtype.kind}2"
    if pixels.dtype.kind == "f":
        prefix, kind = ("Float", "f4") if pixels.itemsize == 4 else ("DoubleFloat", "f8")
    value = binary(dataset, f"{prefix}PixelPaddingValue", kind)[:1].tolist()
    ends = value + binary(dataset, f"{prefix}PixelPaddingRangeLimit", kind)[:1].tolist()
    return (min(ends), max(ends)) if value and np.isfinite(ends).all() else None


def _is_hounsfield(frame_type: list[str], to_units: Curve, unit: str | None, pixels: Pixels) -> bool:
    """Believe the header where it is clear, and otherwise the values."""
    is_original = frame_type[:1] == ["ORIGINAL"]
    if not is_original and _DERIVED_MAP.search(" ".join(frame_type)):
        return False
    if unit and unit != "US":  # US: unspecified
        return unit.startswith(("HU", "HOUNSFIELD"))
    if unit is not None and is_original:
        return True
    if unit == "" and isinstance(to_units, Rescale) and to_units.intercept <= -1000:
        return True
    return looks_like_ct(pixels, to_units)
