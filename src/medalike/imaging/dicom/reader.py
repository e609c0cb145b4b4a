"""A DICOM file as frames."""

from collections.abc import Sequence
from functools import cached_property
from typing import BinaryIO

import numpy as np

from medalike.arrays import Picture
from medalike.imaging.dicom.contrast import read_contrast
from medalike.imaging.dicom.header import read_header
from medalike.imaging.dicom.layout import Layout
from medalike.imaging.dicom.parse import parse
from medalike.imaging.dicom.pixel_data import PixelData
from medalike.imaging.dicom.tables import read_palette
from medalike.imaging.frame import Frame
from medalike.imaging.pixels import Pixels, bands, look_up

_YBR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)


class DicomReader:
    def __init__(self, file: BinaryIO, size: int | None) -> None:
        self._groups, syntax, element = parse(file, size)
        self._pixel_data = PixelData(self._groups.dataset, syntax, element)
        self.header = read_header(self._groups.dataset)
        self.frame_count = self._pixel_data.frame_count
        self._layout = Layout(self._groups, self.frame_count)
        self.default_frame = self._layout.default_frame()

    def frames_to_index(self) -> Sequence[int]:
        return self._layout.frames_to_index()

    def position(self, number: int) -> float | None:
        return self._layout.position(number)

    def frame(self, number: int) -> Frame:
        pixels, photometric = self._pixel_data.decode(number)
        position = self._layout.position(number)
        if photometric == "PALETTE COLOR":
            return Frame(look_up(self._palette, pixels), position=position)
        if pixels.ndim == 3:
            return Frame(_rgb(pixels, photometric, self._pixel_data.bits_stored), position=position)
        return Frame(pixels, read_contrast(self._groups, self.header, number, pixels), position)

    @cached_property
    def _palette(self) -> Picture:
        return read_palette(self._groups.dataset)


def _rgb(pixels: Pixels, photometric: str, bits: int) -> Picture:
    picture = (pixels >> (bits - 8) if bits > 8 else pixels).astype(np.uint8, order="C", copy=False)
    if photometric == "RGB":
        return picture
    black, gain = np.array([0, 128, 128], np.float32), np.ones(3, np.float32)
    if photometric == "YBR_PARTIAL_422":
        black[0], gain[:] = 16, (255 / 219, 255 / 224, 255 / 224)
    for band in bands(*picture.shape[:2]):
        picture[band] = np.clip((picture[band] - black) @ (gain[:, None] * _YBR_TO_RGB) + 0.5, 0, 255)
    return picture
