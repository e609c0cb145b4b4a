"""`medalike forget`."""

import sys
from typing import Annotated

from typer import BadParameter, Option, confirm

from medalike.cli import options
from medalike.errors import QueryError
from medalike.records import Erasure, Progress


def forget(
    archive: options.ArchiveFolder = options.DEFAULT_ARCHIVE,
    patient: Annotated[
        str | None, Option(metavar="ID", help="A patient id, from a header or a label table.")
    ] = None,
    issuer: Annotated[
        str | None, Option(metavar="NAME", help="Who issued that id, if several did; '' for nobody.")
    ] = None,
    study: Annotated[str | None, Option(metavar="UID", help="A Study Instance UID.")] = None,
    image: Annotated[str | None, Option(metavar="ID", help="A stored image. Its whole file goes.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would go, and change nothing.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: options.Json = False,
) -> None:
    """Erase a patient, a study or an image from the archive. Source files are listed, and left alone."""
    from medalike import Archive
    from medalike.cli import terminal

    if (image is None) == (patient is None and study is None):
        raise BadParameter("give one of --patient ID, --study UID and --image ID.")
    target = {"patient": patient, "issuer": issuer, "study": study, "image": image}
    with Archive.open(archive) as opened:
        report = plan = opened.forget(**target, dry_run=True)
        _present(plan, ask=not (dry_run or yes or plan.already_forgotten), as_json=as_json)
        if not dry_run:
            with terminal.progress() as on_progress:
                on_progress(Progress("Erasing, and rewriting the archive", 0, None))
                report = opened.forget(**target, dry_run=False)
    if as_json:
        terminal.print_json(vars(report) | {"dry_run": dry_run})
    for message in report.messages[len(plan.messages) :]:
        terminal.tell(message, "yellow")
    if report.already_forgotten:
        terminal.tell("This was forgotten before." + ("" if dry_run else " Nothing of it is left."))
    elif dry_run:
        terminal.tell(f"This would erase {_amount(report)}. Nothing was changed.")
    else:
        terminal.tell(f"Erased {_amount(report)}. Source files, backups and exports were left alone.")


def _present(plan: Erasure, *, ask: bool, as_json: bool) -> None:
    """The files are listed first, since the archive will not know them if this run is killed and repeated."""
    from medalike.cli import terminal

    if ask and not sys.stdin.isatty():
        raise QueryError(f"This would erase {_amount(plan)}, and there is no terminal to ask at; give --yes.")
    for path in plan.files if ask or not as_json else ():
        (terminal.tell if as_json else terminal.show)(path)
    for message in plan.messages:
        terminal.tell(message, "yellow")
    if ask and not confirm(f"Erase {_amount(plan)}, with their labels and notes, for good?", err=True):
        raise QueryError("Nothing was erased.")


def _amount(erasure: Erasure) -> str:
    from medalike.reports.wording import counted

    return f"{counted(erasure.images, 'image')} from {counted(len(erasure.files), 'source file')}"
