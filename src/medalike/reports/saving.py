"""Writes output files, and never over a file that is the user's own."""

import io
from collections.abc import Iterable
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from medalike.errors import OutputError

MAKER = "made by medalike"
"""Stands near the start of every page and picture that medalike writes, and may therefore replace."""


def check_output(path: Path, suffix: str, inputs: Iterable[str | Path] = ()) -> None:
    """To be called before the work that the file will hold. A table may have been edited, so it stays."""
    if path.suffix.lower() != suffix:
        raise OutputError(f"The output is a {suffix} file; give a name that ends in {suffix}.")
    try:
        if not path.parent.is_dir():
            raise OutputError(f"There is no folder {path.parent}; make it, or choose another.")
        if not path.exists() or not path.stat().st_size:
            return
        with path.open("rb") as file:
            is_ours = suffix != ".csv" and MAKER.encode() in file.read(512)
        if not is_ours or any(Path(each).exists() and path.samefile(each) for each in inputs):
            raise OutputError(f"Writing {path} would replace a file of yours; choose another name.")
    except OSError as error:
        raise _unwritable(path, error) from None


def save(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise _unwritable(path, error) from None


def save_png(path: Path, image: Image.Image) -> None:
    text, content = PngInfo(), io.BytesIO()
    text.add_text("Software", MAKER)
    image.save(content, "PNG", pnginfo=text, compress_level=3)
    save(path, content.getvalue())


def _unwritable(path: Path, error: OSError) -> OutputError:
    return OutputError(f"{path} cannot be written ({error.strerror}); choose another place.")
