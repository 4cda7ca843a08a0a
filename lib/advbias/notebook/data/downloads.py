"""The official files: knowing them, and fetching them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import requests

from advbias.notebook.types import InputError

_RETRIES = 3


@dataclass(frozen=True)
class Source:
    base_url: str
    sha256: dict[str, str]


SOURCES = {
    "mnist": Source(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        },
    ),
    "cifar10": Source(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    ),
    "cifar100": Source(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-100-binary.tar.gz": "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"},
    ),
}

# Of the unpacked files, under the hash that was published for each.
UNPACKED = {
    "train-images-idx3-ubyte": "md5:6bbc9ace898e44ae57da46a324031adb",
    "train-labels-idx1-ubyte": "md5:a25bea736e30d166cdddb491f175f624",
    "t10k-images-idx3-ubyte": "md5:2646ac647ad5339dbf082846283269ea",
    "t10k-labels-idx1-ubyte": "md5:27ae3e4e09519cfbb04c329615203637",
    "data_batch_1.bin": "md5:5dd7e06a14cb22eb9f671a540d1b7c25",
    "data_batch_2.bin": "md5:5ea93a67294ea407fff1d09f752e9692",
    "data_batch_3.bin": "md5:942cd6a4bcdd0dd3c604fbe906cb4421",
    "data_batch_4.bin": "md5:ae636b3ba5c66a11e91e8cb52e771fcb",
    "data_batch_5.bin": "md5:53f37980c15c3d472c316c40844f3f0d",
    "test_batch.bin": "md5:803d5f7f4d78ea53de84dbe85f74fb6d",
    "data_batch_1": "md5:c99cafc152244af753f735de768cd75f",
    "data_batch_2": "md5:d4bba439e000b95fd0a9bffe97cbabec",
    "data_batch_3": "md5:54ebc095f3ab1f0389bbae665268c751",
    "data_batch_4": "md5:634d18415352ddfa80567beed471001a",
    "data_batch_5": "md5:482c414d41f54cd18b22e5b47cb7c3cb",
    "test_batch": "md5:40351d587109b95175f43aff81a1287e",
    "train.bin": "sha1:e207cd2e05b73b1393c74c7f5e7bea451d63e08e",
    "test.bin": "sha1:8fb6623e830365ff53cf14adec797474f5478006",
    "train": "md5:16019d7e3df5f24257cddd939b257f8d",
    "test": "md5:f0ef6b0ae62326f3e7ffdfab6717acfc",
}


class DataError(InputError):
    """A data file is missing, damaged or not the one that was asked for."""


def is_official(name: str, content: bytes) -> bool:
    """Whether this is the content of the official unpacked file of that name."""
    algorithm, checksum = UNPACKED[name].split(":")
    return hashlib.new(algorithm, content, usedforsecurity=False).hexdigest() == checksum


def cache_folder() -> Path:
    import pooch  # Only now: in a notebook without widgets, its progress bar warns as it loads.

    return Path(pooch.os_cache("advbias"))


def download(source: Source) -> Path:
    """The user's cache, with all of the source's files. Only a verified file is kept."""
    import pooch

    folder = cache_folder()
    registry = {name: f"sha256:{checksum}" for name, checksum in source.sha256.items()}
    files = pooch.create(folder, source.base_url, registry=registry, retry_if_failed=_RETRIES)
    for name in registry:
        url = source.base_url + name
        try:
            files.fetch(name, progressbar=True)
        except requests.RequestException as error:
            raise DataError(
                f"the download of {url} failed or was interrupted {1 + _RETRIES} times ({type(error).__name__}); "
                "run again, or fetch the file yourself and pass its folder as --data-dir"
            ) from error
        except ValueError as error:
            raise DataError(f"{url} does not have the official checksum, so it was discarded") from error
    return folder
