"""The least arithmetic that a ResNet's class kernels take, if convolutions are plain sums."""

import math

import jax
import numpy as np

from advbias._engine.program import trace
from advbias.nets.resnet import ResNet


def kernel_flop(net: ResNet, x: np.ndarray) -> float:
    """Twice the multiplications in the convolutions of `net`, for one triangle of each class's kernel on x.

    An image takes one pass forward, and one backward for each class. Then each layer takes the cheaper of two routes:
    forming its gradients and multiplying them, or multiplying inputs and cotangents for each pair of positions.
    """
    key = jax.random.key(0)
    params, state = jax.eval_shape(lambda x: net.init(key, x), x[:1])
    program = trace(lambda w, x, state: net(w, x, state, False), params, x[:1], state)[0]
    n, classes, total = len(x), net.classes, 0
    pairs = n * (n + 1) // 2
    for op in (op for op in program.ops if op.primitive.name == "conv_general_dilated"):
        a, w, d = (program.types[slot] for slot in (*op.inputs, *op.outputs))
        (_, _, *a_space), _, (_, _, *d_space) = op.params["dimension_numbers"]
        a_positions, d_positions = math.prod(a.shape[k] for k in a_space), math.prod(d.shape[k] for k in d_space)
        one_pass = n * w.size * d_positions
        backward = 0 if op.inputs[0] in program.arguments else classes * one_pass  # Not into the images.
        by_gradients = classes * (one_pass + pairs * w.size)
        by_positions = pairs * (a_positions * a.size + classes * d_positions * d.size)
        total += one_pass + backward + min(by_gradients, by_positions)
    return 2 * total
