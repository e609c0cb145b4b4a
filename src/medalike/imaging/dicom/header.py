"""The allow-listed values of a DICOM header."""

import re
from datetime import date

from pydicom import Dataset

from medalike.imaging.dicom.elements import code, codes, items, number, text
from medalike.imaging.header import Header

_SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"
_SCOUT_TYPES = {"LOCALIZER", "SCOUT", "TOPOGRAM"}
# MR scouts are seldom marked in ImageType. A "survey" is a scout in MR only: a skeletal survey is not.
_SCOUT_WORDS = {
    "CT": re.compile(r"scout|locali[sz]er|topogram|surview|scanogram", re.IGNORECASE),
    "MR": re.compile(r"scout|locali[sz]er|survey|(?<![a-z])loc(?![a-z])", re.IGNORECASE),
}
_SCREEN = re.compile(
    r"screen[ _]?(save|shot|capture)|dose[ _]?(report|info|record|summary)|patient protocol|CT_SOM\d PROT",
    re.IGNORECASE,
)


def read_header(dataset: Dataset) -> Header:
    modality, image_type = code(dataset, "Modality"), codes(dataset, "ImageType")
    description = text(dataset, "SeriesDescription")
    instance = number(dataset, "InstanceNumber")
    scout_words = _SCOUT_WORDS.get(modality)
    is_made = "ORIGINAL" not in image_type or code(dataset, "SOPClassUID").startswith(_SECONDARY_CAPTURE)
    return Header(
        modality=modality,
        body_part=code(dataset, "BodyPartExamined") or _anatomic_region(dataset),
        series_description=description,
        study_date=_iso_date(code(dataset, "StudyDate")),
        study_uid=code(dataset, "StudyInstanceUID"),
        series_uid=code(dataset, "SeriesInstanceUID"),
        instance_number=int(instance) if instance is not None and abs(instance) < 2**63 else None,
        patient_id=text(dataset, "PatientID"),
        issuer=text(dataset, "IssuerOfPatientID"),
        accession=text(dataset, "AccessionNumber"),
        is_scout=bool(
            _SCOUT_TYPES.intersection(image_type) or (scout_words and scout_words.search(description))
        ),
        is_screen=bool(_SCREEN.search(" ".join(image_type)) or (is_made and _SCREEN.search(description))),
    )


def _anatomic_region(dataset: Dataset) -> str:
    regions = items(dataset, "AnatomicRegionSequence")
    return text(regions[0], "CodeMeaning").upper() if regions else ""


def _iso_date(value: str) -> str:
    digits = re.sub(r"[.-]", "", value)  # files from before DICOM 3 have dots
    try:
        return date.fromisoformat(digits).isoformat() if digits.isdigit() else ""
    except ValueError:
        return ""
