"""The only header values that leave a file."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Header:
    """Allow-listed values, "" or None when absent or malformed.

    The repr leaves out what can identify a patient: ids, UIDs, the date and free text.
    """

    modality: str = ""
    body_part: str = ""
    series_description: str = field(default="", repr=False)
    study_date: str = field(default="", repr=False)
    study_uid: str = field(default="", repr=False)
    series_uid: str = field(default="", repr=False)
    instance_number: int | None = None
    patient_id: str = field(default="", repr=False)
    issuer: str = field(default="", repr=False)
    accession: str = field(default="", repr=False)
    is_scout: bool = False
    is_screen: bool = False
