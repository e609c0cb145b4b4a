"""Files to pictures. A format's library loads only when a file of that format is opened."""

from medalike.imaging.files import ImageFile, open_bytes, open_image
from medalike.imaging.frame import DISPLAY_VERSION, Frame
from medalike.imaging.header import Header
from medalike.imaging.limits import MAX_FRAMES, MAX_PIXELS
from medalike.imaging.order import slice_order
from medalike.imaging.resize import PREVIEW_SIDE, shrink
from medalike.imaging.window import Window, window_cautions

__all__ = [
    "DISPLAY_VERSION",
    "MAX_FRAMES",
    "MAX_PIXELS",
    "PREVIEW_SIDE",
    "Frame",
    "Header",
    "ImageFile",
    "Window",
    "open_bytes",
    "open_image",
    "shrink",
    "slice_order",
    "window_cautions",
]
