"""The same ResNet with the same weights in PyTorch, channels-last: torchattacks, TorchJD and training steps."""

from functools import partial
from typing import Any

import numpy as np
import torch
from protocol import Timed, nested, serve
from sweep import sweep
from torch import nn


class Unit(nn.Sequential):
    """A convolution and its batch norm."""

    def __init__(self, params: dict, state: dict, stride: int) -> None:
        size, _, inputs, outputs = params["w"].shape
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2 if stride == 1 else 0, bias=False)
        norm = nn.BatchNorm2d(outputs)
        # At stride 2, JAX's SAME padding has one more row and column at the end than at the start.
        padding = nn.ZeroPad2d((size // 2 - 1, size // 2) * 2)
        super().__init__(*[padding] * (size > 1 and stride == 2), convolution, norm)
        convolution.weight.data = torch.tensor(params["w"]).permute(3, 2, 0, 1).contiguous()
        norm.weight.data, norm.bias.data = torch.tensor(params["scale"]), torch.tensor(params["offset"])
        norm.running_mean, norm.running_var = torch.tensor(state["mean"]), torch.tensor(state["variance"])


class Block(nn.Module):
    def __init__(self, params: dict, state: dict, name: str) -> None:
        super().__init__()

        def unit(part: str, stride: int) -> Unit:
            return Unit(params[f"{name}.{part}"], state[f"{name}.{part}"], stride)

        halves = f"{name}.shortcut" in params
        self.body = nn.Sequential(unit("first", 1 + halves), nn.ReLU(inplace=True), unit("second", 1))
        self.shortcut = unit("shortcut", 2) if halves else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x).add_(self.shortcut(x)).relu_()


def _resnet(arrays: dict) -> tuple[Any, torch.Tensor, torch.Tensor]:
    params, state = nested(arrays, "params"), nested(arrays, "state")
    head = nn.Linear(*params["head"]["w"].shape)
    head.weight.data, head.bias.data = torch.tensor(params["head"]["w"].T), torch.tensor(params["head"]["b"])
    blocks = [Block(params, state, name.removesuffix(".first")) for name in sorted(params) if name.endswith(".first")]
    is_imagenet = len(params["stem"]["w"]) > 3
    stem = [Unit(params["stem"], state["stem"], 1 + is_imagenet), nn.ReLU(inplace=True)]
    stem += [nn.MaxPool2d(3, 2, ceil_mode=True)] * is_imagenet
    net = nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    x, y = torch.tensor(arrays["x"]).permute(0, 3, 1, 2), torch.tensor(arrays["y"]).long()
    return net.to(memory_format=torch.channels_last), x, y


class Centered(nn.Module):
    """J(x)·Δ by `torch.func.jvp`, with fixed statistics. Its parameters are Δ, at first a share of the anchor."""

    def __init__(self, net: nn.Module, share: float) -> None:
        super().__init__()
        self.at = partial(torch.func.functional_call, net.eval().requires_grad_(False))
        self.anchor = {name: value.detach() for name, value in net.named_parameters()}
        self.change = nn.ParameterList(share * value for value in self.anchor.values())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        change = dict(zip(self.anchor, self.change, strict=True))
        return torch.func.jvp(lambda weights: self.at(weights, (x,)), (self.anchor,), (change,))[1]


def attack(arrays: dict, eps: float, steps: int, step_size: float, centered: bool = False) -> Timed:
    from torchattacks import PGD

    net, x, y = _resnet(arrays)
    model = Centered(net, 0.01) if centered else net
    pgd = PGD(model.eval().requires_grad_(False), eps, step_size, steps, random_start=False)
    return lambda: pgd(x, y).permute(0, 2, 3, 1)


class Frozen(nn.Module):
    """A batch norm with fixed statistics, as a scale and a shift. TorchJD refuses PyTorch's own."""

    def __init__(self, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.weight, self.bias = norm.weight, norm.bias
        self.mean, self.spread = norm.running_mean, (norm.running_var + norm.eps).sqrt()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gain = self.weight / self.spread
        return torch.addcmul((self.bias - self.mean * gain)[:, None, None], x, gain[:, None, None])


def autogram(arrays: dict) -> Timed:
    from torchjd.autogram import Engine

    net, x, _ = _resnet(arrays)
    for module in list(net.modules()):
        if isinstance(module, Unit):
            module[-1] = Frozen(module[-1])
    engine = Engine(net, batch_dim=0)
    return lambda: engine.compute_gramian(net(x)[:, 0])


def autoattack(arrays: dict, eps: float, steps: int, queries: int) -> Timed:
    """The standard version. Its constructor cannot set the steps, and leaves them at 10 where its authors take 100."""
    from torchattacks import AutoAttack

    net, x, y = _resnet(arrays)
    attack = AutoAttack(net.eval().requires_grad_(False), "Linf", eps, "standard", net[-1].out_features, seed=0)
    *gradient_attacks, square = attack._autoattack.attacks
    for each in gradient_attacks:
        each.steps = steps
    square.n_queries = queries
    return lambda: attack(x.contiguous(), y).detach().permute(0, 2, 3, 1)  # FAB fails on channels-last inputs.


def predictions(arrays: dict) -> Timed:
    net, x, _ = _resnet(arrays)
    return lambda: net.eval().requires_grad_(False)(x).argmax(dim=1)


def training(arrays: dict, steps: int, rate: float, centered: bool = False) -> Timed:
    net, x, y = _resnet(arrays)
    net = Centered(net, 0) if centered else net
    start = {name: value.clone() for name, value in net.state_dict().items()}

    def run() -> np.ndarray:
        net.load_state_dict(start)
        optimizer, losses = torch.optim.SGD(net.parameters(), rate, momentum=0.9), []
        for _ in range(steps):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(net(x), y)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return np.array(losses)

    return run


def _passes(layer: dict, channels_last: bool, *arrays: Any) -> list[Timed]:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    *inputs, cotangent = (torch.tensor(each).to(memory_format=layout) for each in arrays if each is not None)
    window = {"stride": layer["stride"], "padding": layer["padding"]}
    apply = {
        "max pool": partial(nn.functional.max_pool2d, kernel_size=layer["taps"], **window),
        "average pool": partial(nn.functional.avg_pool2d, kernel_size=layer["taps"], **window),
    }.get(layer["kind"], partial(nn.functional.conv2d, groups=layer["groups"], **window))
    leaves = [each.detach().requires_grad_() for each in inputs]
    y = apply(*leaves)
    return [lambda: (apply(*inputs),), lambda: torch.autograd.grad(y, leaves, cotangent, retain_graph=True)]


def layers(arrays: dict, **settings: Any) -> Timed:
    return partial(sweep, _passes, **settings)


if __name__ == "__main__":
    jobs = (attack, autogram, autoattack, predictions, training, layers)
    serve({job.__name__: job for job in jobs}, ["torch", "torchattacks", "torchjd"])
