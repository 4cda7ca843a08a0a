"""Small data sets in the official formats, and a local server in place of the official hosts."""

import gzip
import hashlib
import io
import pickle
import struct
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from advbias.notebook.data import downloads

CIFAR_FILES = {
    "cifar10": ("cifar-10-batches-bin", [f"data_batch_{k}.bin" for k in range(1, 6)], "test_batch.bin"),
    "cifar100": ("cifar-100-binary", ["train.bin"], "test.bin"),
}


def python2_batch(rows, **lists):
    """A dict of a uint8 matrix and lists of small numbers, opcode by opcode as Python 2 pickled it."""

    def text(content):
        return pickle.BINSTRING + struct.pack("<I", len(content)) + content

    def numbers(*values):
        return b"".join(pickle.BININT + struct.pack("<i", value) for value in values)

    dtype = b"cnumpy\ndtype\n" + text(b"u1") + numbers(0, 1) + b"\x87R"
    dtype += b"(" + numbers(3) + text(b"|") + b"NNN" + numbers(-1, -1, 0) + b"tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n" + numbers(0) + b"\x85" + text(b"b") + b"\x87R"
    array += b"(" + numbers(1, *rows.shape) + b"\x86" + dtype + pickle.NEWFALSE + text(rows.tobytes()) + b"tb"
    others = b"".join(text(key.encode()) + b"](" + numbers(*values) + b"e" for key, values in lists.items())
    return b"\x80\x02}(" + text(b"data") + array + others + text(b"batch_label") + text(b"a batch") + b"u."


class Sample:
    """20 training and 10 test images, and the files that hold them: packed, unpacked and, for CIFAR, pickled."""

    def __init__(self, name):
        rng = np.random.default_rng(0)
        self.name = name
        self.x = rng.integers(0, 256, (30, 28, 28, 1) if name == "mnist" else (30, 32, 32, 3), dtype=np.uint8)
        self.y = (np.arange(30) * 7 % (100 if name == "cifar100" else 10)).tolist()
        if name == "mnist":
            self.unpacked = self._idx("train", slice(20)) | self._idx("t10k", slice(20, 30))
            self.packed = {f"{file}.gz": gzip.compress(content) for file, content in self.unpacked.items()}
        else:
            folder, train, test = CIFAR_FILES[name]
            parts = [*np.split(np.arange(20), len(train)), range(20, 30)]
            self.unpacked = {f"{folder}/{f}": self._records(p) for f, p in zip([*train, test], parts, strict=True)}
            self.packed = {f"cifar-{name[5:]}-binary.tar.gz": self._archive(folder)}
            folder = {"cifar10": "cifar-10-batches-py", "cifar100": "cifar-100-python"}[name]
            self.pickled = {f"{folder}/{f[:-4]}": self._batch(p) for f, p in zip([*train, test], parts, strict=True)}

    def _idx(self, prefix, part):
        n = len(self.y[part])
        return {
            f"{prefix}-images-idx3-ubyte": struct.pack(">4I", 2051, n, 28, 28) + self.x[part].tobytes(),
            f"{prefix}-labels-idx1-ubyte": struct.pack(">2I", 2049, n) + bytes(self.y[part]),
        }

    def _records(self, part):
        coarse = [19] if self.name == "cifar100" else []
        planes = [b"".join(self.x[k, :, :, colour].tobytes() for colour in range(3)) for k in part]
        return b"".join(bytes([*coarse, self.y[k]]) + pixels for k, pixels in zip(part, planes, strict=True))

    def _batch(self, part):
        rows, y = self.x[list(part)].transpose(0, 3, 1, 2).reshape(-1, 3072), [self.y[k] for k in part]
        labels = {"labels": y} if self.name == "cifar10" else {"coarse_labels": [19] * len(y), "fine_labels": y}
        return python2_batch(rows, **labels)

    def _archive(self, folder):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            directory = tarfile.TarInfo(folder)
            directory.type = tarfile.DIRTYPE
            archive.addfile(directory)
            for file, content in {f"{folder}/readme.html": b"<html>", **self.unpacked}.items():
                member = tarfile.TarInfo(file)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        return buffer.getvalue()

    def equals(self, images):
        x, y = np.concatenate([images.x_train, images.x_test]), [*images.y_train, *images.y_test]
        return len(images.y_train) == 20 and y == self.y and np.array_equal(x, self.x / np.float32(255))


@pytest.fixture(scope="session")
def samples():
    return {name: Sample(name) for name in ("mnist", "cifar10", "cifar100")}


@pytest.fixture(params=["mnist", "cifar10", "cifar100"])
def sample(request, samples):
    return samples[request.param]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        content = self.server.files.get(self.path[1:])
        if content is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if len(self.server.requests) <= self.server.hang_ups else content)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(samples, tmp_path, monkeypatch):
    """Every test here has it, so that none can reach an official host or the user's cache.

    The samples' checksums take the place of the official ones.
    """
    with HTTPServer(("127.0.0.1", 0), Handler) as local:
        local.files = {file: content for each in samples.values() for file, content in each.packed.items()}
        local.requests, local.hang_ups, local.cache = [], 0, tmp_path / "cache"
        for name, source in list(downloads.SOURCES.items()):
            checksums = {file: hashlib.sha256(local.files[file]).hexdigest() for file in source.sha256}
            stand_in = downloads.Source(f"http://127.0.0.1:{local.server_port}/", checksums)
            monkeypatch.setitem(downloads.SOURCES, name, stand_in)
            for file, content in (samples[name].unpacked | getattr(samples[name], "pickled", {})).items():
                monkeypatch.setitem(downloads.UNPACKED, file.split("/")[-1], f"md5:{hashlib.md5(content).hexdigest()}")
        monkeypatch.setattr("pooch.os_cache", lambda project: local.cache)
        monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))  # Between retries.
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=local.serve_forever, args=(0.005,), daemon=True).start()
        yield local
        local.shutdown()
