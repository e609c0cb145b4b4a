"""`medalike search`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from medalike.cli import options


def search(
    queries: Annotated[
        list[str], Argument(metavar="QUERY...", help="Image files, or the ids of stored images.")
    ],
    archive: options.ArchiveFolder = options.DEFAULT_ARCHIVE,
    k: Annotated[int, Option("-k", metavar="N", min=1, help="Hits for each query.")] = 10,
    where: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Such as modality=CT,MR or age=40..60 or 'age>=60'. All must hold."),
    ] = None,
    same_patient: Annotated[
        bool,
        Option(
            "--same-patient", help="Allow the query's own patient and copies, and several hits a patient."
        ),
    ] = False,
    patient: Annotated[
        str | None,
        Option(metavar="ID", help="Whose image this is, if the file does not say, to leave them out."),
    ] = None,
    visual: Annotated[bool, Option("--visual", help="Rank by appearance alone, ignoring labels.")] = False,
    frame: options.Frame = None,
    method: options.Method = None,
    encoder: options.Encoder = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT.png", help="Also draw a contact sheet.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Find similar cases from other patients."""
    from medalike import Answer, Archive
    from medalike.cli import answers, terminal
    from medalike.reports import contact_sheet, saving

    if output:
        saving.check_output(output, ".png", queries)
        contact_sheet.check_size(len(queries), k)
    with Archive.open(archive) as opened:
        outcomes = opened.search_many(
            queries,
            k=k,
            where=where,
            same_patient=same_patient,
            patient=patient,
            visual=visual,
            frame=frame,
            method=method,
            encoder=encoder,
        )
        for outcome in outcomes:
            if as_json:
                terminal.print_json(outcome)
            if not isinstance(outcome, Answer):
                terminal.tell(f"{outcome.query}: {outcome.error}", "red")
            elif not as_json:
                answers.show_answer(outcome)
        answered = [outcome for outcome in outcomes if isinstance(outcome, Answer)]
        if output and answered:
            pictured = [(answer, opened.picture(answer.query, frame)) for answer in answered]
            saving.save_png(output, contact_sheet.contact_sheet(pictured, opened.picture))
            terminal.tell(f"Drew {output}.")
    if len(answered) < len(outcomes):
        raise Exit(1)
