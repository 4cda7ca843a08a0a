"""The layers of common networks, for finding any that is slow."""

from dataclasses import asdict, dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Layer:
    """On square maps of this `size`. It is padded by half its `taps`, unless its windows do not overlap."""

    network: str
    kind: Literal["convolution", "depthwise", "max pool", "average pool"]
    size: int
    inputs: int
    outputs: int
    taps: int = 3
    stride: int = 1
    groups: int = 1

    def __str__(self) -> str:
        kind = f"convolution in {self.groups} groups" if self.groups > 1 else self.kind
        shape = f"{self.size}×{self.size}×{self.inputs} to {self.outputs}"
        return f"{self.taps}×{self.taps} {kind}{f', stride {self.stride}' * (self.stride > 1)}, {shape}"

    def settings(self) -> dict[str, Any]:
        groups = self.inputs if self.kind == "depthwise" else self.groups
        return asdict(self) | {"groups": groups, "padding": self.taps // 2 if self.taps > self.stride else 0}


LAYERS = (
    Layer("ResNet", "convolution", 2, 512, 512),
    Layer("ResNet", "max pool", 32, 64, 64, stride=2),
    Layer("MobileNet", "depthwise", 14, 384, 384),
    Layer("ResNet", "convolution", 112, 3, 64, taps=7, stride=2),
    Layer("ResNet", "convolution", 32, 3, 64),
    Layer("ResNet", "convolution", 32, 16, 16),
    Layer("ResNet", "convolution", 56, 64, 64),
    Layer("ResNet", "convolution", 56, 64, 128, stride=2),
    Layer("ResNet", "convolution", 14, 256, 256),
    Layer("ResNet", "convolution", 7, 512, 512),
    Layer("ResNet", "convolution", 4, 256, 256),
    Layer("ResNet", "convolution", 4, 256, 512, stride=2),
    Layer("ResNet", "convolution", 3, 256, 256),
    Layer("ResNet", "convolution", 2, 256, 512, stride=2),
    Layer("ResNet", "convolution", 1, 512, 512),
    Layer("ResNet", "convolution", 56, 64, 256, taps=1),
    Layer("ResNet", "convolution", 28, 128, 256, taps=1, stride=2),
    Layer("ResNet", "convolution", 2, 2048, 512, taps=1),
    Layer("LeNet", "convolution", 28, 1, 32, taps=5),
    Layer("AlexNet", "convolution", 7, 64, 192, taps=5),
    Layer("AlexNet", "convolution", 3, 64, 192, taps=5),
    Layer("ViT", "convolution", 112, 3, 192, taps=16, stride=16),
    Layer("ConvNeXt", "convolution", 112, 3, 96, taps=4, stride=4),
    Layer("ConvNeXt", "convolution", 28, 96, 192, taps=2, stride=2),
    Layer("ConvNeXt", "depthwise", 14, 384, 384, taps=7),
    Layer("ConvNeXt", "depthwise", 2, 768, 768, taps=7),
    Layer("MobileNet", "depthwise", 56, 32, 32),
    Layer("MobileNet", "depthwise", 56, 96, 96, stride=2),
    Layer("MobileNet", "depthwise", 2, 960, 960),
    Layer("ResNeXt", "convolution", 28, 128, 128, groups=32),
    Layer("ResNeXt", "convolution", 14, 512, 512, stride=2, groups=32),
    Layer("VGG", "max pool", 32, 64, 64, taps=2, stride=2),
    Layer("Inception", "max pool", 14, 256, 256),
    Layer("DenseNet", "average pool", 28, 128, 128, taps=2, stride=2),
    Layer("Inception", "average pool", 14, 256, 256),
)
