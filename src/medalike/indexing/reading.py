"""A worker's job: from a file to all that the archive keeps of it."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from medalike.descriptors import Descriptor
from medalike.errors import ImageError, MethodError, UnreachableImageError
from medalike.imaging import PREVIEW_SIDE, ImageFile, open_image, shrink
from medalike.sources.folders import modified
from medalike.store.entries import FileEntry, ImageEntry, Location, SkippedEntry

Entry = FileEntry | SkippedEntry

_PREVIEW_QUALITY = 85
_ORDINARY_PICTURE = np.add.outer(np.arange(128), np.arange(128)).astype(np.uint8)


def read_files(locations: Sequence[Location], descriptors: Sequence[Descriptor]) -> list[Entry]:
    return [_read_file(location, descriptors) for location in locations]


def _read_file(location: Location, descriptors: Sequence[Descriptor]) -> Entry:
    path = Path(location.path)
    try:
        with open_image(path) as file:
            images = [_read_frame(file, number, descriptors) for number in file.frames_to_index]
            digest = file.digest()
        status = path.stat()
    except ImageError as error:
        return SkippedEntry(location, str(error), may_pass=isinstance(error, UnreachableImageError))
    except MethodError as error:
        # A method that fails on any picture stops the run here, rather than skip every file.
        for descriptor in descriptors:
            descriptor.vector(_ORDINARY_PICTURE)
        return SkippedEntry(location, str(error), may_pass=True)
    except MemoryError:
        return SkippedEntry(location, "The memory ran out; index again with fewer --workers.", may_pass=True)
    except OSError:
        status = None
    if not status or (status.st_size, modified(status)) != (location.size, location.modified):
        return SkippedEntry(
            location, "The file changed while it was being indexed; index again.", may_pass=True
        )
    return FileEntry(location, digest, file.header, file.frame_count, images)


def _read_frame(file: ImageFile, number: int, descriptors: Sequence[Descriptor]) -> ImageEntry:
    frame = file.frame(number)
    picture = frame.canonical()
    small, jpeg = shrink(picture, PREVIEW_SIDE), io.BytesIO()
    Image.fromarray(small).save(jpeg, "JPEG", quality=_PREVIEW_QUALITY)
    return ImageEntry(
        frame=number,
        width=picture.shape[1],
        height=picture.shape[0],
        position=frame.position,
        pixel_hash=frame.pixel_hash,
        is_generic=frame.is_plain or file.header.is_screen,
        is_hounsfield=frame.is_hounsfield,
        preview=jpeg.getvalue(),
        preview_scale=max(small.shape[:2]) / max(picture.shape[:2]),
        descriptions=[descriptor.description(picture) for descriptor in descriptors],
    )
