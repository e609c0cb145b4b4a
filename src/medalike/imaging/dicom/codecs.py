"""A pydicom decoding plug-in that hands compressed frames to imagecodecs."""

import struct

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner

from medalike.imaging.pixels import Pixels

_LOSSY_JPEG = uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit
SYNTAXES = {
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *uid.JPEG2000TransferSyntaxes,
    uid.RLELossless,
}

# pydicom asks every plug-in for these two.
DECODER_DEPENDENCIES = dict.fromkeys(SYNTAXES, ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return syntax in SYNTAXES


def decode_frame(data: bytes, runner: DecodeRunner) -> bytes:
    syntax = runner.transfer_syntax
    if syntax == uid.RLELossless:
        runner.set_option("planar_configuration", 1)
        return bytes(imagecodecs.dicomrle_decode(data, runner.pixel_dtype))
    shape = (runner.rows, runner.columns, runner.samples_per_pixel)
    if syntax in uid.JPEG2000TransferSyntaxes:
        pixels = _jpeg_2000(data, runner)
    else:
        if b"\xff\xd9" not in data[-1024:] and b"\xff\xd9" not in data:
            raise ValueError("no end marker")  # libjpeg would fill the rest with grey
        # The codecs refuse a stream that outgrows this, so the header's size stays a true limit.
        room = bytearray(2 * shape[0] * shape[1] * shape[2])
        is_ls = syntax in uid.JPEGLSTransferSyntaxes
        pixels = imagecodecs.jpegls_decode(data, out=room) if is_ls else _jpeg(data, runner, room)
    if pixels.shape == (shape[2], *shape[:2]) != shape:
        pixels = np.moveaxis(pixels, 0, -1)
    runner.set_option("planar_configuration", 0)
    return pixels.reshape(shape).astype(runner.pixel_dtype, copy=False).tobytes()


def _jpeg(data: bytes, runner: DecodeRunner, room: bytearray) -> Pixels:
    stored = wanted = None
    if runner.samples_per_pixel == 3:
        # Left to guess, libjpeg takes unmarked RGB for YCbCr.
        is_ybr = runner.transfer_syntax in _LOSSY_JPEG and "YBR" in runner.photometric_interpretation
        stored, wanted = "YCbCr" if is_ybr else "RGB", "RGB"
    return imagecodecs.jpeg_decode(data, colorspace=stored, outcolorspace=wanted, out=room)  # type: ignore[arg-type]


def _jpeg_2000(data: bytes, runner: DecodeRunner) -> Pixels:
    right, bottom, left, top = struct.unpack_from(">4L", data, data.index(b"\xff\x4f\xff\x51") + 8)
    if (bottom - top) * (right - left) != runner.rows * runner.columns:
        raise ValueError("the stream's size is not the header's")
    return imagecodecs.jpeg2k_decode(data, numthreads=1)
