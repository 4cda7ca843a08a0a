"""Smaller PNG files. A plot has few colours, and takes a third of the space with a palette."""

from io import BytesIO

import numpy as np
from PIL import Image

_UNSEEN = 12  # Of 255. A plot's largest error is in the smoothing of its edges, and a photograph's is far larger.


def with_palette(png: bytes) -> bytes:
    """The picture in 256 colours, or as it is if that would visibly change any pixel."""
    original, smaller = Image.open(BytesIO(png)), BytesIO()
    reduced = original.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    before, after = (np.asarray(each.convert("RGBA"), np.int16) for each in (original, reduced))
    if np.abs(before - after).max() > _UNSEEN:
        return png
    reduced.save(smaller, "png", dpi=original.info.get("dpi"))
    return smaller.getvalue()
