"""`medalike relocate`, `medalike backup` and `medalike check`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from medalike.cli import options
from medalike.errors import ArchiveError


def relocate(
    old: Annotated[str, Argument(metavar="OLD", help="Where a folder or file was when it was indexed.")],
    new: Annotated[str, Argument(metavar="NEW", help="Where it is now.")],
    archive: options.ArchiveFolder = options.DEFAULT_ARCHIVE,
    partial: Annotated[
        bool, Option("--partial", help="Go on even if some files are missing or differ there.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Compare the files, and change nothing.")] = False,
    as_json: options.Json = False,
) -> None:
    """Follow files that were moved, without indexing them again."""
    from medalike import Archive
    from medalike.cli import terminal
    from medalike.reports.wording import counted

    with Archive.open(archive) as opened, terminal.progress() as on_progress:
        report = opened.relocate(old, new, partial=partial, dry_run=dry_run, on_progress=on_progress)
    if as_json:
        terminal.print_json(vars(report) | {"dry_run": dry_run})
        return
    terminal.show(f"{'Found' if dry_run else 'Followed'} {counted(report.files, 'file')} in {new}.")
    if report.example:
        terminal.show(
            f"Not found there: {report.missing:,}; different: {report.different:,}; such as {report.example}."
        )
    if dry_run:
        terminal.tell("This was a dry run; nothing was changed.")
    elif report.different:
        terminal.tell("'medalike index' reads those that differ.")


def backup(
    destination: Annotated[Path, Argument(metavar="DEST", help="A new or empty folder.")],
    archive: options.ArchiveFolder = options.DEFAULT_ARCHIVE,
    as_json: options.Json = False,
) -> None:
    """Copy the archive as it is now, even while it is in use."""
    from medalike import Archive
    from medalike.cli import terminal

    with Archive.open(archive) as opened:
        size = opened.backup(destination)
    if as_json:
        terminal.print_json({"path": str(destination.absolute()), "size_bytes": size})
    else:
        terminal.show(f"Copied {size / 1e6:,.1f} MB to {destination}, which -a opens as an archive.")


def check(
    archive: options.ArchiveFolder = options.DEFAULT_ARCHIVE,
    method: Annotated[
        list[str] | None, Option(metavar="NAME", help="Fit this too, besides the archive's own. Repeatable.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Look for damage, and make the search files anew."""
    from medalike import Archive
    from medalike.cli import terminal
    from medalike.reports.wording import counted

    with Archive.open(archive) as opened, terminal.progress() as on_progress:
        report = opened.check(method=method, on_progress=on_progress)
    if as_json:
        terminal.print_json(report)
    else:
        rebuilt = f", and fitted {', '.join(report.rebuilt)}" if report.rebuilt else ""
        sound = f"No damage found. Cleared {counted(report.cleared, 'derived file')}{rebuilt}."
        for line in report.problems or [sound]:
            terminal.show(line)
    for message in report.messages:
        terminal.tell(message)
    if report.problems:
        raise ArchiveError("The archive is damaged; restore a backup, or index anew into another folder.")
