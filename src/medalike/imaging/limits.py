"""Limits on size, checked from the header before anything is decoded."""

from medalike.errors import ImageError

MAX_PIXELS = 64_000_000
MAX_FRAMES = 1_000_000

TOO_LARGE = f"The image has over {MAX_PIXELS // 10**6} million pixels, the limit; crop it or scale it down."
CUT_SHORT = "The file ends before its pixels do; copy or export it again."


def check_size(rows: int, columns: int, frames: int = 1) -> None:
    if min(rows, columns, frames) < 1:
        raise ImageError("The header gives the image no size; export it again.")
    if rows * columns > MAX_PIXELS:
        raise ImageError(TOO_LARGE)
    if frames > MAX_FRAMES:
        raise ImageError(f"The file has over {MAX_FRAMES:,} frames, the limit; split it.")
