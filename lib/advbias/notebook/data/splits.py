"""A study's images, by description. Each process loads them for itself, and only once it needs them."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from advbias.notebook.data.downloads import DataError
from advbias.notebook.data.images import FACTS, Images, balanced, load_images
from advbias.notebook.work.tables import redrawn_images


@dataclass(frozen=True)
class Source:
    """The arguments of `load_images`. With `pooling`, each square of that many pixels a side becomes its mean."""

    dataset: str
    pooling: int = 1
    data_dir: Path | None = None
    bundled: bool = False
    complete: bool = False

    def __post_init__(self) -> None:
        if self._full_side % self.pooling:
            raise DataError(f"pooling must divide the images' side of {self._full_side} pixels, got {self.pooling}")

    @property
    def _full_side(self) -> int:
        return 28 if self.dataset == "mnist" else 32

    @property
    def shape(self) -> tuple[int, int, int]:
        side = self._full_side // self.pooling
        return side, side, 1 if self.dataset == "mnist" else 3

    @property
    def classes(self) -> int:
        return FACTS[self.dataset][1]

    @property
    def title(self) -> str:
        return FACTS[self.dataset][0] if (images := self.provenance())["official"] else images["origin"]

    def provenance(self) -> dict[str, Any]:
        """The images' `origin`, whether they are `official`, and the `size` of their training split."""
        return redrawn_images() or _provenance(self.images())

    @lru_cache(maxsize=3)  # noqa: B019
    def images(self) -> Images:
        """All that the source holds, not pooled. Equal sources share them."""
        return load_images(self.dataset, self.data_dir, bundled=self.bundled, complete=self.complete)


@dataclass(frozen=True, eq=False)
class Given:
    """A user's own images, in the role of a `Source`. They travel to each of Dask's workers once."""

    title: str
    shape: tuple[int, ...]
    classes: int
    held: Images = field(repr=False)

    dataset, pooling = "own", 1

    @staticmethod
    def of(images: Images) -> "Given":
        """A checked copy, which a later edit of the user's arrays does not reach."""
        if not isinstance(images, Images):
            raise DataError(
                f"data must be Images(origin, classes, x_train, y_train, x_test, y_test), got {type(images)}"
            )
        arrays, shape = dict[str, Any](), np.shape(images.x_train)[1:]
        for part in ("train", "test"):
            x, y = np.array(getattr(images, f"x_{part}"), np.float32), np.asarray(getattr(images, f"y_{part}"))
            if x.ndim != 4 or x.shape[1:] != shape or not len(x):
                raise DataError(f"x_{part} must have shape (n, height, width, channels), like x_train; got {x.shape}")
            if not ((x >= 0) & (x <= 1)).all():
                raise DataError(f"x_{part} must lie in [0, 1], but ranges from {x.min():g} to {x.max():g}")
            if y.shape != x.shape[:1] or not np.isin(y, range(images.classes)).all():
                raise DataError(
                    f"y_{part} must hold a class from 0 to {images.classes - 1} for each of {len(x)} images"
                )
            arrays |= {f"x_{part}": x, f"y_{part}": y.astype(np.int32)}
        return Given(images.origin, shape, images.classes, replace(images, **arrays, official=False))

    def provenance(self) -> dict[str, Any]:
        return _provenance(self.held)

    def images(self) -> Images:
        return self.held


@dataclass(frozen=True)
class Split:
    """`size` images, balanced over the classes, or else the `first` ones of the file."""

    source: Source | Given
    part: Literal["train", "test"]
    size: int
    first: bool = False

    @lru_cache(maxsize=8)  # noqa: B019
    def load(self) -> tuple[np.ndarray, np.ndarray]:
        images, (height, width, channels), pooling = self.source.images(), self.source.shape, self.source.pooling
        x, y = (images.x_train, images.y_train) if self.part == "train" else (images.x_test, images.y_test)
        rows = balanced(np.zeros_like(y) if self.first else y, self.size)
        # Summed in float64, where it is exact, so that every machine gets the same bits and so the same keys.
        pooled = x[rows].reshape(-1, height, pooling, width, pooling, channels).mean(axis=(2, 4), dtype=np.float64)
        return pooled.astype(np.float32), y[rows]


def _provenance(images: Images) -> dict[str, Any]:
    return {"origin": images.origin, "official": images.official, "size": len(images.y_train)}
