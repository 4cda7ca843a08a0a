"""The study of Loo et al.: its network and loss, and the runs and measurements that its notebooks share."""

from advbias.nets.loop import cross_entropy
from advbias.nets.resnet import ResNet
from advbias.papers.loo.settings import studies
from advbias.papers.loo.trained import Trained

__all__ = ["ResNet", "Trained", "cross_entropy", "studies"]
