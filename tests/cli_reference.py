"""Writes the commands' part of docs/cli.md from their own help: `uv run python tests/cli_reference.py`."""

from pathlib import Path

from typer.main import get_command

from medalike.cli import app

PAGE = Path(__file__).parents[1] / "docs" / "cli.md"
MARK = "<!-- Written from the commands' help by tests/cli_reference.py. -->\n"


def page():
    sections = [_section(name, command) for name, command in get_command(app).commands.items()]
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "".join(sections)


def _section(name, command):
    rows = "".join(f"| `{_usage(each)}` | {_meaning(each)} |\n" for each in command.params)
    return f"\n## {name}\n\n{' '.join(command.help.split())}\n\n| Argument | Meaning |\n|---|---|\n{rows}"


def _usage(parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    choices = "/".join(getattr(parameter.type, "choices", ()))
    value = "" if parameter.is_flag else f" {parameter.metavar or choices or parameter.name.upper()}"
    return (", ".join([*sorted(parameter.opts, key=len), *parameter.secondary_opts]) + value).replace(
        "|", "/"
    )


def _meaning(parameter):
    has_default = parameter.default not in (None, False, ()) and not parameter.required
    default = parameter.opts[0] if parameter.default is True else parameter.default
    return (parameter.help or "").replace("|", r"\|") + (f" Default: `{default}`." if has_default else "")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
