"""The `medalike` command. Each command loads what it needs when it runs, so that help is instant."""

import os
import sys
from typing import Annotated

import typer

from medalike.cli import (
    audit,
    care,
    cohorts,
    demo,
    evaluate,
    explain,
    forget,
    index,
    label,
    render,
    search,
    serve,
    status,
)
from medalike.errors import MedalikeError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

for command in (
    demo.demo,
    index.index,
    label.label,
    search.search,
    render.render,
    explain.explain,
    evaluate.evaluate,
    audit.audit,
    status.status,
    cohorts.export,
    forget.forget,
    care.relocate,
    care.backup,
    care.check,
    serve.serve,
):
    app.command()(command)
app.command("list")(cohorts.list_cohort)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"medalike {version('medalike')}")
        raise typer.Exit


@app.callback()
def _medalike(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find the cases that look like yours, and what they turned out to be. Start with 'medalike demo'."""


def main() -> None:
    # Work is shared out picture by picture. BLAS threads would spin on the cores that do it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="medalike")
    except MedalikeError as error:
        from medalike.cli.terminal import tell

        tell(str(error), "red")
        sys.exit(1)
