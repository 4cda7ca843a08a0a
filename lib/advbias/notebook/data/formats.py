"""MNIST's and CIFAR's files, as uint8 images (n, height, width, channels) and labels (n,)."""

import gzip
import hashlib
import io
import math
import pickle
import tarfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from advbias.notebook.data.downloads import SOURCES, DataError, is_official

Split = tuple[np.ndarray, np.ndarray]
_DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, tarfile.TarError)
# The folders of the binary and the Python version, and the files, the last of which is the test split.
_CIFAR = {
    "cifar10": (
        ("cifar-10-batches-bin", "cifar-10-batches-py"),
        [*(f"data_batch_{k}" for k in range(1, 6)), "test_batch"],
    ),
    "cifar100": (("cifar-100-binary", "cifar-100-python"), ["train", "test"]),
}


def read_mnist(folder: Path) -> tuple[Split, Split, list[str]]:
    """The training and test split, and the names of the files that are not the official ones."""
    places = [folder / "mnist", folder / "MNIST" / "raw", folder]  # The second is torchvision's.
    splits, unverified = [], []
    for prefix in ("train", "t10k"):
        arrays = []
        for name, item_shape in ((f"{prefix}-images-idx3-ubyte", (28, 28)), (f"{prefix}-labels-idx1-ubyte", ())):
            path = _first_file(places, name)
            content = _unzipped(path)
            arrays.append(_idx(path, content, item_shape))
            if not is_official(name, content):
                unverified.append(path.name)
        images, labels = arrays
        if len(images) != len(labels):
            raise DataError(f"the {prefix} files in {folder} hold {len(images)} images but {len(labels)} labels")
        splits.append((images[..., None], labels))
    return splits[0], splits[1], unverified


def _first_file(places: list[Path], name: str) -> Path:
    spellings = (f"{name}.gz", name, name.replace("-idx", ".idx"))  # Some unpackers restore the last from the header.
    for path in (place / spelling for place in places for spelling in spellings):
        if path.is_file():
            return path
    raise DataError(f"MNIST's {name}.gz is in neither {places[-1]} nor its subfolder mnist")


def _unzipped(path: Path) -> bytes:
    try:
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except _DAMAGE as error:
        raise DataError(f"{path} is truncated or damaged: {error}") from error


def _idx(path: Path, content: bytes, item_shape: tuple[int, ...]) -> np.ndarray:
    rank = len(item_shape) + 1
    start = 4 + 4 * rank
    if len(content) < start:
        raise DataError(f"{path} is truncated: it has only {len(content)} bytes")
    shape = tuple(np.frombuffer(content, ">u4", rank, 4).tolist())
    if content[:4] != bytes([0, 0, 8, rank]) or shape[1:] != item_shape:
        raise DataError(f"{path} is not an IDX file of MNIST {'images' if item_shape else 'labels'}")
    if len(content) != start + math.prod(shape):
        raise DataError(f"{path} is truncated or damaged: {len(content)} bytes, not {start + math.prod(shape)}")
    if not shape[0]:
        raise DataError(f"{path} is empty")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def read_cifar(folder: Path, name: str) -> tuple[Split, Split, list[str]]:
    """Like `read_mnist`, from the binary or else the Python version. Training batches may be absent."""
    ((binary, python), stems), ((archive, checksum),) = _CIFAR[name], SOURCES[name].sha256.items()
    names = [f"{stem}.bin" for stem in stems]
    files = _loose([folder / binary, folder], names) or _packed(folder / archive, names)
    if not files and (files := _loose([folder / python, folder], stems)):
        names = stems
    found = [path.name for path in files]
    if names[-1] not in found or len(found) < 2:
        raise DataError(
            f"{folder} lacks {names[0] if found in ([], names[-1:]) else names[-1]}: it should hold {archive}, "
            f"or the folder {binary} or {python}"
        )
    *train, test = (
        _records(path, content, 2 if name == "cifar100" else 1) if path.suffix else _unpickled(path, content)
        for path, content in files.items()
    )
    images, labels = (np.concatenate(parts) for parts in zip(*train, strict=True))
    source = next(iter(files)).parent
    if source.is_file() and hashlib.sha256(source.read_bytes()).hexdigest() == checksum:
        return (images, labels), test, []
    return (images, labels), test, [path.name for path, content in files.items() if not is_official(path.name, content)]


def _loose(places: list[Path], names: list[str]) -> dict[Path, bytes]:
    """From the first place that has any of these files."""
    for place in places:
        if found := [place / name for name in names if (place / name).is_file()]:
            return {path: path.read_bytes() for path in found}
    return {}


def _packed(path: Path, names: list[str]) -> dict[Path, bytes]:
    if not path.is_file():
        return {}
    try:
        with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            contents = {Path(each.name).name: file.read() for each in archive if (file := archive.extractfile(each))}
            stream.read()  # Gzip verifies its checksum only at the end.
    except _DAMAGE as error:
        raise DataError(f"{path} is truncated or damaged: {error}") from error
    return {path / name: contents[name] for name in names if name in contents}


def _records(path: Path, content: bytes, label_bytes: int) -> Split:
    size = label_bytes + 3 * 32 * 32
    if not content or len(content) % size:
        raise DataError(f"{path} is truncated or damaged: its {len(content)} bytes are not whole records of {size}")
    records = np.frombuffer(content, np.uint8).reshape(-1, size)
    images = records[:, label_bytes:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return images, records[:, label_bytes - 1]


class _Inert:
    """Stands in for an array or its type, and only keeps what the pickle says. So not even NumPy acts on that."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Inert]:
        named = f"{module}.{name}".replace("._core.", ".core.")
        if named not in ("numpy.core.multiarray._reconstruct", "numpy.ndarray", "numpy.dtype"):
            raise pickle.UnpicklingError(f"it names {named}, and only NumPy arrays are admitted")
        return _Inert


def _unpickled(path: Path, content: bytes) -> Split:
    try:
        batch = _ArraysOnly(io.BytesIO(content), encoding="bytes").load()
        _, shape, dtype, by_column, pixels = batch[b"data"].state
        labels = np.frombuffer(bytes(list(batch.get(b"fine_labels") or batch[b"labels"])), np.uint8)
        if dtype.arguments[0] not in (b"u1", "u1") or shape != (len(labels), 3 * 32 * 32) or not len(labels):
            raise ValueError("it does not hold 3,072 bytes for each label")
        rows = np.frombuffer(pixels, np.uint8).reshape(shape, order="F" if by_column else "C")
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise DataError(f"{path} is truncated, damaged or not a batch of CIFAR: {error}") from error
    return rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels
