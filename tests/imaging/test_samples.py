"""The files that pydicom ships, written by many encoders."""

from pathlib import Path

import numpy as np
import pytest
from pydicom.data import get_testdata_file

from medalike.imaging import open_image


def read(name):
    with open_image(Path(get_testdata_file(f"{name}.dcm", download=False))) as image:
        return image.frame(0)


@pytest.mark.parametrize(
    "variant", ["RLE", "bigendian", "expb", "implicit", "jp2klossless", "jpeg_ls_lossless", "padded"]
)
def test_copies_of_one_mr_slice_have_one_hash(variant):
    assert read(f"MR_small_{variant}").pixel_hash == read("MR_small").pixel_hash


@pytest.mark.parametrize(
    "name",
    [
        "SC_rgb_dcmtk_+eb+cr",
        "SC_rgb_dcmtk_+eb+cy+n1",
        "SC_rgb_dcmtk_+eb+cy+s2",
        "SC_rgb_gdcm_KY",
        "SC_rgb_jls_lossy_line",
        "SC_rgb_jls_lossy_sample",
        "SC_rgb_jpeg_gdcm",
        "SC_rgb_jpeg_lossy_gdcm",
        "SC_rgb_rle_16bit",
        "SC_rgb_rle_32bit",
        "SC_ybr_full_422_uncompressed",
    ],
)
def test_colour_bars_keep_their_colours(name):
    red_green_blue = read(name).display()[[5, 25, 45], 50]
    assert np.abs(red_green_blue - 255 * np.eye(3)).max() <= 12
