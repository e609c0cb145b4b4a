"""`medalike search`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from medalike.cli import options


def search(
    queries: Annotated[
        list[str] | None, Argument(metavar="[QUERY]...", help="Image files, series' folders or stored ids.")
    ] = None,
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
    exact: Annotated[
        bool, Option("--exact", help="Compare with every image, however large the archive.")
    ] = False,
    frame: Annotated[
        int | None, Option(metavar="N", help="Ask about this slice alone, counted from 0.")
    ] = None,
    slices: Annotated[
        str | None, Option(metavar="A-B", help="Ask about these slices. By default all.")
    ] = None,
    series: Annotated[
        str | None, Option(metavar="N", help="Which of a folder's series: its number or UID.")
    ] = None,
    window: options.Window = None,
    box: Annotated[str | None, Option(metavar="X,Y,W,H", help="Find this region, wherever it lies.")] = None,
    text: Annotated[
        str | None, Option(metavar="WORDS", help="Look in notes, labels and series descriptions.")
    ] = None,
    like: Annotated[list[str] | None, Option(metavar="ID", help="More like this hit. Repeatable.")] = None,
    unlike: Annotated[list[str] | None, Option(metavar="ID", help="Less like this hit. Repeatable.")] = None,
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

    if not (queries or text is not None or like):
        raise BadParameter("give an image, a series' folder or a stored id, or else --text or --like.")
    if output:
        saving.check_output(output, ".png", queries or ())
        contact_sheet.check_size(len(queries or ()) or 1, k)
    with Archive.open(archive) as opened:
        with terminal.progress() as on_progress:
            outcomes = opened.search_many(
                [*queries] if queries else [None],
                k=k,
                where=where,
                same_patient=same_patient,
                patient=patient,
                visual=visual,
                exact=exact,
                frame=frame,
                slices=slices,
                series=series,
                window=window,
                box=box,
                text=text,
                like=like or (),
                unlike=unlike or (),
                method=method,
                encoder=encoder,
                on_progress=on_progress,
            )
        for outcome in outcomes:
            if as_json:
                terminal.print_json(outcome)
            if not isinstance(outcome, Answer):
                terminal.tell(f"{outcome.query}: {outcome.error}".removeprefix(": "), "red")
            elif not as_json:
                answers.show_answer(outcome)
        answered = [outcome for outcome in outcomes if isinstance(outcome, Answer)]
        if output and answered:
            saving.save_png(output, contact_sheet.contact_sheet(answered, opened.picture, window))
            terminal.tell(f"Drew {output}.")
    if len(answered) < len(outcomes):
        raise Exit(1)
