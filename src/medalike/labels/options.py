"""How the user wants a label table to be read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """Each attribute is the command-line option of the same name; the defaults read the simple table."""

    key: str | None = None
    """A kind (path, id, series, study, accession, patient), a recognisable column, or ``KIND=COLUMN``."""
    label_column: str | None = None
    patient_column: str | None = None
    keep: Sequence[str] = ()
    """Further columns to store as fields, each ``COLUMN`` or ``NAME=COLUMN``."""
    separator: str | None = None
    """What stands between several findings in one cell. Without it a cell is one finding."""
    synonyms: Path | None = None
    """A table of two columns: a spelling, and the preferred one."""
    sheet: str | None = None
    encoding: str = "utf-8-sig"
