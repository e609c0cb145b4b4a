"""`medalike status`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from medalike.cli import options

if TYPE_CHECKING:
    from medalike.records import Status

_COUNTS_SHOWN = 12


def status(
    archive: options.ArchiveFolder = options.DEFAULT_ARCHIVE,
    skipped: Annotated[bool, Option("--skipped", help="List the skipped files, with the reasons.")] = False,
    as_json: options.Json = False,
) -> None:
    """Say what is stored, and what was skipped."""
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
        for name, value in _lines(state):
            if value:
                terminal.show(f"{name}: {value}")


def _lines(state: "Status") -> list[tuple[str, str]]:
    from medalike.reports.wording import counted

    return [
        ("Images", f"{state.images:,}, in {counted(state.files, 'file')}; {state.labelled:,} labelled"),
        ("Patients with an id", f"{state.patients:,}"),
        ("Skipped", f"{state.skipped:,}" + ("; --skipped says why" if state.skipped else "")),
        ("Labels", _counts(state.labels)),
        ("Modalities", _counts(state.modalities)),
        ("Keys for --where", ", ".join(state.filter_keys)),
        ("Methods", _counts(state.methods)),
        ("Encoder", state.encoder or ""),
        ("Size", f"{state.size_bytes / 1e6:,.1f} MB"),
        *(("Source", root + ("" if there else " (out of reach)")) for root, there in state.sources.items()),
        *(("PACS", name + (f" (INCOMPLETE: {why})" if why else "")) for name, why in state.pacs.items()),
    ]


def _counts(counts: dict[str, int]) -> str:
    shown = [f"{name} ({count:,})" for name, count in list(counts.items())[:_COUNTS_SHOWN]]
    more = len(counts) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")
