"""What both sides of the sweep over layers share. It is one job, as a process for each layer would take far longer."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from protocol import Timed

_SAMPLES = 256


def sweep(passes: Callable[..., list[Timed]], layers: list[dict], batch: int, seconds: float) -> np.ndarray:
    """For each layer, layout and pass: its least time in so many `seconds`, then entries from all over its result.

    `passes(layer, channels_last, x, w, cotangent)` gets NCHW and OIHW arrays, and no w for a pool. It returns the
    forward pass and the backward one, whose results are tuples of arrays, in whichever layout they were computed.
    """
    found = []
    for layer in layers:
        arrays = _arrays(layer, batch)
        for channels_last in (True, False):
            found += [_timed(run, seconds) for run in passes(layer, channels_last, *arrays)]
    return np.reshape(found, (len(layers), 2, 2, -1))


def _arrays(layer: dict, batch: int) -> list[Any]:
    rng, size, taps = np.random.default_rng(0), layer["size"], layer["taps"]
    result = (size + 2 * layer["padding"] - taps) // layer["stride"] + 1
    x = rng.standard_normal((batch, layer["inputs"], size, size), np.float32)
    w = rng.standard_normal((layer["outputs"], layer["inputs"] // layer["groups"], taps, taps), np.float32)
    cotangent = rng.standard_normal((batch, layer["outputs"], result, result), np.float32)
    return [x, None if "pool" in layer["kind"] else w, cotangent]


def _timed(run: Timed, seconds: float) -> list[float]:
    results = [np.asarray(result) for result in run()]
    places = np.random.default_rng(0).random(_SAMPLES // len(results))
    samples = [result.flat[(places * result.size).astype(int)] for result in results]
    least, end = math.inf, time.perf_counter() + seconds
    while (started := time.perf_counter()) < end or least == math.inf:
        run()
        least = min(least, time.perf_counter() - started)
    return [least, *np.concatenate(samples)]
