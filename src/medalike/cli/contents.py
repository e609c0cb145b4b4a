"""`medalike status`, `list` and `export`, which report what an archive holds."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from medalike.cli import options

if TYPE_CHECKING:
    from medalike.records import CohortEntry, Status, Unit

_Text = Annotated[
    str | None,
    Option(metavar="WORDS", help="Words that the reports, labels or series description must all affirm."),
]
_By = Annotated[
    Literal["image", "series", "study", "patient"],
    Option(help="One row for each image, series, study or patient."),
]

_ROWS_PER_TABLE = 500
_LOST_ADAPTATION = "no longer, since a training image has gone; 'medalike adapt' trains anew"
_MAX_COUNTS_SHOWN = 12
_NOT_COPIED = {
    "offline": "cannot be reached",
    "changed": "have changed since they were indexed",
    "on a PACS": "lie on a PACS",
}


def list_cohort(
    archive: options.ArchiveFolder = options.DEFAULT_ARCHIVE,
    where: options.Where = None,
    text: _Text = None,
    by: _By = "image",
    as_json: options.Json = False,
) -> None:
    """List the images, series, studies or patients that meet a filter."""
    import sys
    from itertools import islice

    from medalike import Archive
    from medalike.cli import terminal
    from medalike.reports.wording import printable, quoted

    count = images = 0
    with Archive.open(archive) as opened, opened.scan_cohort(where=where, text=text, by=by) as entries:
        while batch := list(islice(entries, _ROWS_PER_TABLE)):
            rows = [
                dict(_cells(entry, by)) | ({} if text is None else {"sentence": quoted(entry.mentions)})
                for entry in batch
            ]
            if as_json:
                for entry in batch:
                    terminal.print_json(entry)
            elif sys.stdout.isatty():
                numeric = ("frame", "images", "series", "studies", "group")
                terminal.show_table(
                    list(rows[0]), [list(row.values()) for row in rows], numeric=numeric, long=["sentence"]
                )
            else:
                sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
                lines = [*([] if count else [rows[0]]), *(row.values() for row in rows)]
                sys.stdout.writelines("\t".join(map(printable, line)) + "\n" for line in lines)
            count, images = count + len(batch), images + sum(entry.images for entry in batch)
    terminal.tell(f"{_totals(count, by, images)}.")


def export(
    output: Annotated[
        Path, Option("--output", "-o", metavar="OUT", help="A new .csv file, or a new or empty folder.")
    ],
    archive: options.ArchiveFolder = options.DEFAULT_ARCHIVE,
    where: options.Where = None,
    text: _Text = None,
    by: _By = "image",
    duplicates: options.Duplicates = "settled",
    vectors: Annotated[bool, Option("--vectors", help="Also write each image's embedding.")] = False,
    files: Annotated[
        bool, Option("--files", help="Also copy the files. They are not de-identified.")
    ] = False,
    method: options.Method = None,
    encoder: options.Encoder = None,
    as_json: options.Json = False,
) -> None:
    """Export a table of cases, and optionally embeddings and files."""
    from medalike import Archive
    from medalike.cli import terminal
    from medalike.reports.wording import counted

    with Archive.open(archive) as opened, terminal.progress() as on_progress:
        report = opened.export(
            output,
            where=where,
            text=text,
            by=by,
            duplicates=duplicates,
            vectors=vectors,
            files=files,
            method=method,
            encoder=encoder,
            on_progress=on_progress,
        )
    if as_json:
        terminal.print_json(report)
    else:
        copied = f", and copied {counted(report.copied, 'file')}" if files else ""
        terminal.show(f"Exported {_totals(report.entries, by, report.images)}, to {output}{copied}.")
    for problem, count in report.not_copied.items():
        terminal.tell(
            f"Files not copied, since they {_NOT_COPIED[problem]}: {count:,}, such as "
            f"{report.examples[problem]}. The column copy_problem marks them.",
            "yellow",
        )
    for message in report.messages:
        terminal.tell(message)


def _totals(count: int, by: "Unit", images: int) -> str:
    from medalike.reports.wording import PLURALS, counted

    return counted(count, by, PLURALS.get(by)) + (
        "" if by == "image" else f", with {counted(images, 'image')}"
    )


def _cells(entry: "CohortEntry", by: "Unit") -> Iterator[tuple[str, str]]:
    """Yields the heading and the value of each column of a row of `medalike list`."""
    from medalike.reports.wording import label_mark

    case = entry.case
    yield "id", case.id
    yield "group", str(entry.group)
    if by == "patient":
        yield "studies", str(entry.studies)
    if by in ("patient", "study"):
        yield "series", str(entry.series)
    yield ("frame", str(case.frame)) if by == "image" else ("images", str(entry.images))
    yield "label", "; ".join(entry.labels) + label_mark(case)
    if by in ("image", "series"):
        yield "modality", case.modality
    if by in ("series", "study"):
        yield "date", case.fields.get("study_date", "")
    if by == "series":
        yield "description", case.series_description
    if by == "study":
        yield "study_uid", entry.study_uid
    yield "path", case.path


def status(
    archive: options.ArchiveFolder = options.DEFAULT_ARCHIVE,
    skipped: Annotated[bool, Option("--skipped", help="List the skipped files, with the reasons.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show what is stored, and what was skipped."""
    from medalike import Archive
    from medalike.cli import terminal

    with Archive.open(archive) as opened:
        state, files = opened.status(), opened.skipped() if skipped else []
    if as_json:
        terminal.print_json(
            vars(state) | ({"skipped_files": [file._asdict() for file in files]} if skipped else {})
        )
    elif skipped:
        for line in [f"{path}: {reason}" for path, reason in files] or ["Nothing was skipped."]:
            terminal.show(line)
    else:
        for name, value in _status_lines(state):
            if value:
                terminal.show(f"{name}: {value}")


def _status_lines(state: "Status") -> list[tuple[str, str]]:
    from medalike.reports.wording import counted

    return [
        ("Images", f"{state.images:,}, in {counted(state.files, 'file')}; {state.labelled:,} labelled"),
        ("Patients with an id", f"{state.patients:,}"),
        ("Skipped", f"{state.skipped:,}" + ("; --skipped says why" if state.skipped else "")),
        ("Labels", _counts(state.labels)),
        ("Kinds of image", _counts(state.kinds)),
        ("Modalities", _counts(state.modalities)),
        ("Keys for --where", ", ".join(state.filter_keys)),
        ("Methods", _counts(state.methods)),
        ("Encoder", state.encoder or ""),
        ("Adapted", _LOST_ADAPTATION if state.adaptation_lost else (state.adapted or "")[:10]),
        ("Size", f"{state.size_bytes / 1e6:,.1f} MB"),
        *_source_lines(state.sources),
        *(("PACS", name + (f" (INCOMPLETE: {why})" if why else "")) for name, why in state.pacs.items()),
    ]


def _source_lines(sources: dict[str, bool]) -> list[tuple[str, str]]:
    """Each file that was indexed by its name is a source, so there may be thousands."""
    roots = sorted(sources, key=sources.__getitem__)
    shown, rest = roots[:_MAX_COUNTS_SHOWN], roots[_MAX_COUNTS_SHOWN:]
    lines = [("Source", root + ("" if sources[root] else " (out of reach)")) for root in shown]
    if rest:
        lost = sum(not sources[root] for root in rest)
        lines.append(("More sources", f"{len(rest):,}, with {lost:,} out of reach; --json lists them all"))
    return lines


def _counts(counts: dict[str, int]) -> str:
    shown = [f"{name} ({count:,})" for name, count in list(counts.items())[:_MAX_COUNTS_SHOWN]]
    more = len(counts) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")
