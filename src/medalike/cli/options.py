"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

DEFAULT_ARCHIVE = Path("medalike-archive")

ArchiveFolder = Annotated[
    Path, Option("--archive", "-a", envvar="MEDALIKE_ARCHIVE", metavar="DIR", help="The archive's folder.")
]
DEFAULT_PORT = 8642
Port = Annotated[int, Option(metavar="N", min=0, max=65535, help="The port to serve on; 0 takes a free one.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Frame = Annotated[
    int | None, Option(metavar="N", help="The frame, from 0. By default a volume's middle one.")
]
Window = Annotated[str | None, Option(metavar="NAME", help="lung, brain, bone, soft or CENTRE,WIDTH.")]
Encoder = Annotated[
    str | None,
    Option(
        metavar="MODEL",
        help="dinov2-small, dinov2-base, a DINOv2 folder or an ONNX file. By default the archive's.",
    ),
]
METHOD_NAMES = (
    "encoder, mdct-svm, dst-gpk, mcs-ipb, gamma, firefly or MODULE:OBJECT, with any :OPTION=VALUE,..."
)
Method = Annotated[str | None, Option(metavar="NAME", help=f"{METHOD_NAMES} By default the archive's.")]

Key = Annotated[
    str | None,
    Option(
        metavar="KIND[=COLUMN]",
        help="What the table's rows name: path, id, accession, study, series or patient.",
    ),
]
LabelColumn = Annotated[str | None, Option(metavar="COLUMN", help="The column of diagnoses.")]
PatientColumn = Annotated[str | None, Option(metavar="COLUMN", help="The column of patient ids.")]
Keep = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Store this column too, for --where. Repeatable.")
]
Separator = Annotated[
    str | None, Option(metavar="TEXT", help="What stands between several findings in a cell.")
]
Synonyms = Annotated[
    Path | None, Option(metavar="TABLE", help="Two columns: a spelling, and the preferred one.")
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet.")]
Encoding = Annotated[str, Option(metavar="NAME", help="The text encoding of the table, such as cp1252.")]
