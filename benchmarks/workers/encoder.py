"""The library's kernel of a BERT encoder with mean pooling and one output, such as MiniLM with a head."""

from functools import partial

import jax
import jax.numpy as jnp
from encoder_inputs import random_encoder
from protocol import Timed, count_compilation, serve

import advbias


def _dense(layer: dict, h: jax.Array) -> jax.Array:
    return h @ layer["weight"].T + layer["bias"]


def _norm(layer: dict, h: jax.Array) -> jax.Array:
    centred = h - h.mean(axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-12) * layer["weight"] + layer["bias"]


def _block(params: dict, name: str, h: jax.Array, mask: jax.Array, heads: int) -> jax.Array:
    q, k, v = (
        _dense(params[f"{name}.attention.self.{part}"], h).reshape(*mask.shape, heads, -1)
        for part in ("query", "key", "value")
    )
    scores = jnp.einsum("nthd,nshd->nhts", q, k) / q.shape[-1] ** 0.5
    attention = jax.nn.softmax(jnp.where(mask[:, None, None], scores, -1e9))
    mixed = jnp.einsum("nhts,nshd->nthd", attention, v).reshape(h.shape)
    h = h + _dense(params[f"{name}.attention.output.dense"], mixed)
    h = _norm(params[f"{name}.attention.output.LayerNorm"], h)
    wide = jax.nn.gelu(_dense(params[f"{name}.intermediate.dense"], h), approximate=False)
    return _norm(params[f"{name}.output.LayerNorm"], h + _dense(params[f"{name}.output.dense"], wide))


def encoder(params: dict, x: dict, *, layers: int, heads: int) -> jax.Array:
    """The weights have the names and the (out, in) layout of a Hugging Face checkpoint."""
    words, places, kinds = (params[f"embeddings.{n}_embeddings"]["weight"] for n in ("word", "position", "token_type"))
    ids, mask = x["ids"], x["mask"]
    h = _norm(params["embeddings.LayerNorm"], words[ids] + places[: ids.shape[1]] + kinds[0])
    for layer in range(layers):
        h = _block(params, f"encoder.layer.{layer}", h, mask, heads)
    return _dense(params["head"], (h * mask[..., None]).sum(axis=1) / mask.sum(axis=1, keepdims=True))


def kernel(arrays: dict, shape: dict, memory_gb: float = 4) -> Timed:
    params, x = jax.device_put(random_encoder(**shape))
    f = partial(encoder, layers=shape["layers"], heads=shape["heads"])
    return lambda: advbias.empirical_ntk(f, params, x, memory_gb=memory_gb, progress=False)


if __name__ == "__main__":
    count_compilation()
    serve({"kernel": kernel}, ["jax", "numpy"])
