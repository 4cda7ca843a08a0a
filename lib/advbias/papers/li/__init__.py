"""What only Li et al. need: their points, the checks that notebooks share, and their protocol on MNIST."""

from advbias.kernels.margins import kernel_margin
from advbias.kernels.neural_tangents_adapter import neural_tangents
from advbias.linear.cones import cone_norm, solve
from advbias.linear.descent import log_spaced
from advbias.norms import norm
from advbias.notebook.report.inequality import SOLVER, SOLVER_DIRECTION
from advbias.papers.li import points
from advbias.papers.li.points import four_points
from advbias.papers.li.problem import Problem, direction_error
from advbias.papers.li.theorems import convergence, l2, lq
from advbias.papers.li.two_digits import TwoDigits

__all__ = [
    "SOLVER",
    "SOLVER_DIRECTION",
    "Problem",
    "TwoDigits",
    "cone_norm",
    "convergence",
    "direction_error",
    "four_points",
    "kernel_margin",
    "l2",
    "log_spaced",
    "lq",
    "neural_tangents",
    "norm",
    "points",
    "solve",
]
