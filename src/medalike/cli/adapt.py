"""`medalike adapt`."""

from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from medalike.cli import options

if TYPE_CHECKING:
    from medalike.records import Adaptation, AdaptedKind


def adapt(
    archive: options.ArchiveFolder = options.DEFAULT_ARCHIVE,
    minutes: Annotated[
        float | None,
        Option(metavar="M", help="Take about this long. By default at most 10, or more above 1,000 images."),
    ] = None,
    steps: Annotated[
        int | None, Option(metavar="N", min=1, help="Train each of the three networks for this many steps.")
    ] = None,
    device: Annotated[
        str | None, Option(metavar="NAME", help="cpu, cuda or cuda:N. By default a GPU, if there is one.")
    ] = None,
    revert: Annotated[
        bool, Option("--revert", help="Delete what was learned, and go back to the published encoder.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Fine-tune the encoder on the archive's labels, and use it if it is better."""
    from medalike import Archive
    from medalike.cli import terminal

    if revert and (minutes, steps, device) != (None, None, None):
        raise BadParameter("--revert trains nothing; leave out --minutes, --steps and --device.")
    with Archive.open(archive) as opened:
        if revert:
            reverted = opened.revert_adaptation()
            said = "Searches use the published encoder alone again." if reverted else "Nothing was adapted."
            terminal.print_json({"reverted": reverted}) if as_json else terminal.show(said)
            return
        with terminal.progress() as on_progress:
            adaptation = opened.adapt(minutes=minutes, steps=steps, device=device, on_progress=on_progress)
    if as_json:
        terminal.print_json(adaptation)
    elif adaptation.kinds:
        _show(adaptation)
    for message in adaptation.messages:
        terminal.tell(message, "yellow")


def _show(adaptation: "Adaptation") -> None:
    from medalike.cli import terminal

    terminal.show(f"Fine-tuned on {adaptation.images:,} images. Before and after, on held-out patients:")
    headings = ["kind", "patients", "balanced accuracy", "P@10", "Brier score", "result"]
    terminal.show_table(headings, map(_cells, adaptation.kinds), numeric=headings[1:-1])
    if adaptation.switched:
        terminal.show(
            "Searches now use the adapted encoder where it says so; 'medalike adapt --revert' goes back."
        )
    else:
        terminal.show(
            "That is not clearly better, so nothing was changed. More labels or --minutes may help."
        )


def _cells(kind: "AdaptedKind") -> list[str]:
    before, after = kind.before, kind.after
    return [
        kind.kind or "",
        f"{kind.patients:,}",
        f"{before.balanced_accuracy:.1%} -> {after.balanced_accuracy:.1%}",
        f"{before.precision_at_10:.1%} -> {after.precision_at_10:.1%}",
        f"{before.brier_score:.3f} -> {after.brier_score:.3f}",
        "switched" if kind.switched else "not switched",
    ]
