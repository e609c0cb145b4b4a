"""`medalike label`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from medalike.cli import options


def label(
    labels: Annotated[Path, Argument(metavar="TABLE", help="A CSV, TSV or XLSX file.")],
    archive: options.ArchiveFolder = options.DEFAULT_ARCHIVE,
    key: options.Key = None,
    label_column: options.LabelColumn = None,
    patient_column: options.PatientColumn = None,
    keep: options.Keep = None,
    separator: options.Separator = None,
    synonyms: options.Synonyms = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = "utf-8-sig",
    dry_run: Annotated[bool, Option("--dry-run", help="Report what would match, and store nothing.")] = False,
    as_json: options.Json = False,
) -> None:
    """Set labels, patients and notes from a table."""
    from medalike import Archive, TableOptions
    from medalike.cli import terminal

    table = TableOptions(
        key=key,
        label_column=label_column,
        patient_column=patient_column,
        keep=keep or (),
        separator=separator,
        synonyms=synonyms,
        sheet=sheet,
        encoding=encoding,
    )
    with Archive.open(archive) as opened, terminal.progress() as on_progress:
        report = opened.label(labels, table, dry_run=dry_run, on_progress=on_progress)
    if as_json:
        problems = [problem._asdict() for problem in report.problems]
        terminal.print_json(vars(report) | {"problems": problems, "dry_run": dry_run})
        return
    for line in report.summary(examples=20 if dry_run else 3):
        terminal.show(line)
    if dry_run:
        terminal.tell("This was a dry run; nothing was stored.")
