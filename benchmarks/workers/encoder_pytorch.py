"""The same encoder in PyTorch, and its kernel by the two recipes in `torch.func`'s tutorial.

`contraction` and `products` give one block, which pairs the first `rows` texts with the next `columns`. `by_weights`
gives the whole kernel.
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from encoder_inputs import random_encoder
from protocol import Timed, serve
from torch.func import grad, jvp, vmap
from torch.nn import functional

_WORDS, _PLACES, _KINDS = (f"embeddings.{name}_embeddings.weight" for name in ("word", "position", "token_type"))
_STRIPS = 4  # PyTorch's product does not use symmetry. So many strips of the upper triangle save 3/8 of it.


def _encoder(params: dict, ids: torch.Tensor, mask: torch.Tensor, *, layers: int, heads: int) -> torch.Tensor:
    """The output for one text."""

    def dense(name: str, h: torch.Tensor) -> torch.Tensor:
        return functional.linear(h, params[f"{name}.weight"], params[f"{name}.bias"])

    def norm(name: str, h: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(h, h.shape[-1:], params[f"{name}.weight"], params[f"{name}.bias"], eps=1e-12)

    h = norm("embeddings.LayerNorm", functional.embedding(ids, params[_WORDS]) + params[_PLACES] + params[_KINDS][0])
    for name in (f"encoder.layer.{layer}" for layer in range(layers)):
        q, k, v = (
            dense(f"{name}.attention.self.{part}", h).reshape(len(ids), heads, -1).transpose(0, 1)
            for part in ("query", "key", "value")
        )
        attention = torch.where(mask, q @ k.mT / q.shape[-1] ** 0.5, -1e9).softmax(dim=-1)
        mixed = (attention @ v).transpose(0, 1).reshape(h.shape)
        h = norm(f"{name}.attention.output.LayerNorm", h + dense(f"{name}.attention.output.dense", mixed))
        wide = functional.gelu(dense(f"{name}.intermediate.dense", h))
        h = norm(f"{name}.output.LayerNorm", h + dense(f"{name}.output.dense", wide))
    return dense("head", (h * mask[:, None]).sum(dim=0) / mask.sum())[0]


def _job(shape: dict) -> tuple[Callable, dict, torch.Tensor, torch.Tensor]:
    """The tables keep only the rows that some text looks up. The others would fill half of each Jacobian with zeros."""
    layers, x = random_encoder(**shape)
    params = {f"{name}.{part}": torch.from_numpy(w) for name, layer in layers.items() for part, w in layer.items()}
    used, ids = torch.from_numpy(x["ids"]).long().unique(return_inverse=True)
    params |= {_WORDS: params[_WORDS][used], _PLACES: params[_PLACES][: shape["tokens"]]}
    return partial(_encoder, layers=shape["layers"], heads=shape["heads"]), params, ids, torch.from_numpy(x["mask"])


def _fill(jacobian: torch.Tensor, f: Callable, params: dict, ids: torch.Tensor, mask: torch.Tensor, chunk: int) -> None:
    """Write each text's gradient into its row, `chunk` texts at a time."""
    for rows, *texts in zip(jacobian.split(chunk), ids.split(chunk), mask.split(chunk), strict=True):
        torch.cat([part.flatten(1) for part in vmap(grad(f), (None, 0, 0))(params, *texts).values()], dim=1, out=rows)


def contraction(arrays: dict, shape: dict, rows: int, columns: int) -> Timed:
    """Jacobians, multiplied. Those of the rows serve a whole strip of blocks, so they are kept and are not timed."""
    f, params, ids, mask = _job(shape)
    sizes, second = [w.numel() for w in params.values()], slice(rows, rows + columns)
    kept = torch.empty(rows, sum(sizes))
    _fill(kept, f, params, ids[:rows], mask[:rows], columns)

    def run() -> torch.Tensor:
        jacobian = vmap(grad(f), (None, 0, 0))(params, ids[second], mask[second])
        parts = zip(kept.split(sizes, dim=1), jacobian.values(), strict=True)
        return torch.stack([left @ right.flatten(1).T for left, right in parts]).sum(dim=0)

    return run


def products(arrays: dict, shape: dict, rows: int, columns: int) -> Timed:
    """NTK-vector products: each column's gradient is pushed forward through all the rows."""
    f, params, ids, mask = _job(shape)

    def first(params: dict) -> torch.Tensor:
        return vmap(f, (None, 0, 0))(params, ids[:rows], mask[:rows])

    def column(*text: torch.Tensor) -> torch.Tensor:
        return jvp(first, (params,), (grad(f)(params, *text),))[1]

    return lambda: vmap(column, out_dims=1)(ids[rows : rows + columns], mask[rows : rows + columns])


def _groups(params: dict, most: int) -> Iterator[dict]:
    """Runs of consecutive weights with at most so many numbers, or one array that is larger."""
    group: dict = {}
    for name, w in params.items():
        if group and sum(each.numel() for each in group.values()) + w.numel() > most:
            yield group
            group = {}
        group[name] = w
    yield group


def by_weights(arrays: dict, shape: dict, jacobian_gb: float, chunk: int) -> Timed:
    """Contraction again, blocked the other way: the Jacobian of all texts, in as many weights as fit."""
    f, params, ids, mask = _job(shape)
    n = len(ids)
    groups = list(_groups(params, int(jacobian_gb * 1e9 / 4 / n)))
    widths = [sum(w.numel() for w in group.values()) for group in groups]

    def run() -> torch.Tensor:
        kernel, space, height = torch.zeros(n, n), torch.empty(n * max(widths)), -(-n // _STRIPS)
        for group, width in zip(groups, widths, strict=True):
            jacobian = space[: n * width].view(n, width)
            _fill(jacobian, lambda some, *text: f(params | some, *text), group, ids, mask, chunk)
            for top in range(0, n, height):
                kernel[top : top + height, top:] += jacobian[top : top + height] @ jacobian[top:].T
        return kernel.triu() + kernel.triu(1).T

    return run


if __name__ == "__main__":
    serve({"contraction": contraction, "products": products, "by_weights": by_weights}, ["torch"])
