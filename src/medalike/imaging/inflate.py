"""Random access to a deflated stream, in bounded memory.

`gzip.GzipFile` starts again from the top at each backward seek, which makes reading a volume from its last
slice to its first quadratic. This stream keeps the inflater's state at the start of every block instead.
"""

import io
import zlib
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

GZIP = 16 + zlib.MAX_WBITS
RAW = -zlib.MAX_WBITS

_BLOCK_BYTES = 1 << 21
_INPUT_BYTES = 1 << 14


def inflated(file: BinaryIO, container: int) -> BinaryIO:
    """The content of `file` from its present position, which is GZIP or RAW deflate."""
    return io.BufferedReader(_Inflated(file, container))


class _Inflated(io.RawIOBase):
    def __init__(self, file: BinaryIO, container: int) -> None:
        self._file = file
        self._container = container
        self._starts = [(file.tell(), zlib.decompressobj(container))]
        self._position = 0
        self._number = -1
        self._block = bytearray()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            raise io.UnsupportedOperation("the length is unknown")
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        number, offset = divmod(self._position, _BLOCK_BYTES)
        while self._number != number:
            nearest = min(number, len(self._starts) - 1)
            if nearest == self._number:  # the stream ends in this block
                return 0
            self._inflate(nearest)
        target = memoryview(buffer)
        data = memoryview(self._block)[offset : offset + len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _inflate(self, number: int) -> None:
        offset, saved = self._starts[number]
        inflater, block = saved.copy(), bytearray()
        while len(block) < _BLOCK_BYTES:
            self._file.seek(offset)
            data = self._file.read(_INPUT_BYTES)
            if inflater.eof:
                if self._container != GZIP or not data.startswith(b"\x1f\x8b"):
                    break
                inflater = zlib.decompressobj(GZIP)  # parallel compressors write several members
            block += inflater.decompress(data, _BLOCK_BYTES - len(block))
            if not data:
                break
            offset += len(data) - len(inflater.unused_data if inflater.eof else inflater.unconsumed_tail)
        if len(block) == _BLOCK_BYTES and number == len(self._starts) - 1:
            self._starts.append((offset, inflater))
        self._number, self._block = number, block
