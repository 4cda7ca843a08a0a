"""The ResNet as most pretrained ones are laid out. On images of 64 pixels, its last stage has maps of 2×2."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax

from advbias.nets.resnet import ResNet


@dataclass(frozen=True)
class ImageNetResNet(ResNet):
    """A wide stem at stride 2 and a 3×3 max pool quarter the image before the first stage."""

    stem: int = 7

    def __str__(self) -> str:
        return f"ImageNet {super().__str__()}"

    def _features(self, x: jax.Array, unit: Callable[..., jax.Array]) -> jax.Array:
        def with_stem(name: str, x: jax.Array, size: int, width: int, stride: int) -> jax.Array:
            if name != "stem":
                return unit(name, x, size, width, stride)
            x = jax.nn.relu(unit(name, x, self.stem, width, 2))
            return jax.lax.reduce_window(x, -math.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")

        return super()._features(x, with_stem)
