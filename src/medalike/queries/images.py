"""Reads and embeds a query's file or folder. It needs no archive, so any thread can do it."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medalike.arrays import Picture, distinct
from medalike.encoders import Descriptor, Embeddings
from medalike.errors import ImageError, QueryError
from medalike.imaging import (
    PREVIEW_SIDE,
    Frame,
    Header,
    ImageFile,
    PerceptualHash,
    Window,
    containers,
    open_image,
    shrink,
    window_warnings,
)
from medalike.imaging.matching import Template
from medalike.queries import stacks
from medalike.queries.given import open_named
from medalike.queries.request import Request
from medalike.queries.stacks import Slice, Stack
from medalike.records import Box
from medalike.search import Region
from medalike.search.bags import MAX_SLICES
from medalike.store.read.linkage import Identifiers
from medalike.threads import thread_pool

_SLICES_AHEAD = 6
"""So many pictures at most wait for a slow encoder, in memory and after Ctrl-C."""


@dataclass(frozen=True)
class QueryImage:
    """All that a search needs of a query's image or series."""

    slices: dict[int, Slice]
    """Those that were embedded, by number."""
    embeddings: Embeddings | None
    """None if the encoder cannot embed pictures, so that they must be looked up."""
    templates: list[Template]
    identifiers: Identifiers
    shown: Slice
    region: Region | None
    previews: list[Picture]
    """The embedded slices, as the archive would keep them. Empty unless they were asked for."""
    messages: list[str]
    series: int | None
    """Its number among a folder's series, from 1."""
    summary: str
    """A few words on that series."""


class _EmbeddedSlice(NamedTuple):
    """What is kept of a slice, so that a series' pixels are never all in memory."""

    embedding: Future[Embeddings] | None
    """Other threads compute it, while the next slices are decoded."""
    preview: Picture | None
    template: Template
    header: Header
    pixel_hash: bytes
    perceptual_hash: PerceptualHash | None
    is_plain: bool
    is_hounsfield: bool

    @classmethod
    def of(
        cls, frame: Frame, header: Header, embedding: Future[Embeddings] | None, preview: Picture | None
    ) -> "_EmbeddedSlice":
        template = Template.of_picture(frame.canonical(), is_generic=frame.is_plain or header.is_screen)
        traits = frame.pixel_hash, frame.perceptual_hash, frame.is_plain, frame.is_hounsfield
        return cls(embedding, preview, template, header, *traits)


def read_query(
    path: str, request: Request, descriptor: Descriptor, *, with_previews: bool = False
) -> list[QueryImage]:
    """Return each series of a study's folder, or else the one image or series that is asked about.

    Only fine-tuned networks need the previews.
    """
    if not containers.is_folder(path) or request.concerns_one_series:
        return [read_query_image(path, request, descriptor, with_previews=with_previews)]
    study, read, failures = stacks.of_study(path), [], []
    for stack in study:
        try:
            read.append(
                _read(replace(stack, messages=[]), None, open_image, request, descriptor, with_previews)
            )
        except ImageError as error:
            failures.append(error)
    if not read:
        raise failures[0]
    lost = [f"Series that could not be read, and were left out: {len(failures):,}."] if failures else []
    return [replace(read[0], messages=[*study[0].messages, *lost, *read[0].messages]), *read[1:]]


def read_query_image(
    path: str, request: Request, descriptor: Descriptor, *, with_previews: bool = False
) -> QueryImage:
    """Open a file once. A folder's headers are scanned first, to choose and order its series."""
    if containers.is_folder(path):
        stack = stacks.of_folder(path, request.series)
        single = None if request.frame is None else _numbered(stack, request.frame)
        return _read(stack, single, open_image, request, descriptor, with_previews)
    if request.series is not None:
        raise QueryError("--series chooses among the series of a folder; give a folder, or leave it out.")
    with open_named(path) as file:
        stack = stacks.of_file(path, file, every_frame=request.slices is not None)
        single = None if request.frame is None else Slice(path, request.frame)
        return _read(stack, single, lambda _: nullcontext(file), request, descriptor, with_previews)


def picture(frame: Frame, window: Window | None) -> Picture:
    """Return the frame in the given window, or else as it would be indexed."""
    return frame.display(window) if window else frame.canonical()


def check_box(box: Box, width: int, height: int) -> None:
    if min(box.x, box.y) < 0 or box.x + box.width > width or box.y + box.height > height:
        raise QueryError(
            f"The box {','.join(map(str, box))} reaches outside the image, which is {width} wide and "
            f"{height} high; give X,Y,WIDTH,HEIGHT within that, from the top left."
        )


def _read(
    stack: Stack,
    single: Slice | None,
    open_file: Callable[[Path], AbstractContextManager[ImageFile]],
    request: Request,
    descriptor: Descriptor,
    with_previews: bool,
) -> QueryImage:
    """`single` is the slice that --frame singles out."""
    single = single or (_only_slice(stack) if request.region else None)
    wanted = {request.frame or 0: single} if single and not request.slice_range else _thinned(stack, request)
    numbers_in: dict[str, list[int]] = defaultdict(list)
    for number, each in wanted.items():
        numbers_in[each.path].append(number)

    embedded: dict[int, _EmbeddedSlice] = {}
    digests, region, failure, window = [], None, None, request.viewing_window
    # No stored vector is that of another window, so the encoder is left to refuse one.
    is_embedded = descriptor.embeds_pictures or window
    with thread_pool() as threads:
        # Every file is hashed, since those that are not embedded are the patient's too.
        for path in dict.fromkeys(each.path for each in stack.numbered.values()):
            box = request.region if single and single.path == path else None
            try:
                with open_file(Path(path)) as file:
                    digests.append(file.digest())
                    decode = lru_cache(1)(file.frame)
                    if single and box:
                        region = Region(picture(decode(single.frame), window), box)
                        check_box(box, region.picture.shape[1], region.picture.shape[0])
                    for number in numbers_in[path]:
                        sent = [each.embedding for each in embedded.values() if each.embedding]
                        wait(sent[:-_SLICES_AHEAD])
                        shown = picture(frame := decode(wanted[number].frame), window)
                        embedding = threads.submit(descriptor.embed, shown) if is_embedded else None
                        preview = shrink(shown, PREVIEW_SIDE) if with_previews else None
                        embedded[number] = _EmbeddedSlice.of(frame, file.header, embedding, preview)
            except ImageError as error:
                if box and not region:
                    raise
                failure = error
    if failure and not embedded:
        raise failure

    # Empty slices match those of any series.
    embedded = {number: embedded[number] for number in wanted if number in embedded}
    kept = {number: each for number, each in embedded.items() if not each.is_plain} or embedded
    first, messages = kept[min(kept)], list(stack.messages)
    if damaged := len(wanted) - len(embedded):
        messages.append(f"Slices that could not be read, and were left out: {damaged:,}.")
    messages += window_warnings(request.window, is_hounsfield=first.is_hounsfield)
    pixels = [(each.pixel_hash, each.perceptual_hash, each.template.is_generic) for each in kept.values()]
    embeddings = [each.embedding.result() for each in kept.values() if each.embedding]
    return QueryImage(
        slices={number: wanted[number] for number in kept},
        embeddings=Embeddings.joined(embeddings) if embeddings else None,
        templates=[each.template for each in kept.values()],
        identifiers=Identifiers(first.header, digests, pixels),
        shown=single or wanted[list(kept)[len(kept) // 2]],
        region=region,
        previews=[each.preview for each in kept.values() if each.preview is not None],
        messages=messages,
        series=stack.number,
        summary=stack.series[stack.number - 1] if stack.number else "",
    )


def _only_slice(stack: Stack) -> Slice:
    if len(stack.numbered) > 1:
        raise QueryError(f"The box must lie on one slice; add --frame, from {_span(stack)}.")
    return stack.numbered[min(stack.numbered)]


def _numbered(stack: Stack, number: int) -> Slice:
    if number not in stack.numbered:
        raise QueryError(f"The series has no slice {number}; choose one from {_span(stack)}.")
    return stack.numbered[number]


def _thinned(stack: Stack, request: Request) -> dict[int, Slice]:
    """Return at most MAX_SLICES of the requested slices, evenly spaced."""
    numbers = list(stack.numbered)
    if within := request.slice_range:
        numbers = [number for number in numbers if number in within]
        if not numbers or within[-1] > max(stack.numbered):
            raise QueryError(
                f"The series has no slices {within[0]} to {within[-1]}; choose from {_span(stack)}."
            )
    positions = distinct(np.linspace(0, len(numbers) - 1, MAX_SLICES).round().astype(int))
    return {numbers[position]: stack.numbered[numbers[position]] for position in positions}


def _span(stack: Stack) -> str:
    return f"{min(stack.numbered)} to {max(stack.numbered)}"
