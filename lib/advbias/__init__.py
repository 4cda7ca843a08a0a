"""What adversarial training does to the classifier that gradient descent finds.

The names exported here, and by `advbias.notebook` and `advbias.papers`, are the public interface. The rest is internal.
"""

from advbias.attacks.audit import robust_accuracy
from advbias.attacks.curve import robustness_curve
from advbias.attacks.masking import GradientMaskingWarning
from advbias.attacks.projected_gradient import pgd
from advbias.kernels.eigenvectors import eigenvector_images
from advbias.kernels.empirical import empirical_ntk, kernel_routes
from advbias.kernels.metrics import effective_rank, kernel_distance, kernel_specialization, kernel_velocity
from advbias.kernels.operator import ntk_operator
from advbias.kernels.predict import kernel_predict
from advbias.linear.descent import gdat
from advbias.linear.margins import max_margin, robust_svm
from advbias.nets.dynamics import centered, linearized
from advbias.nets.job import DivergenceWarning
from advbias.nets.surrogates import centered_surrogate, soft_gate_relu
from advbias.nets.training import train

__all__ = [
    "DivergenceWarning",
    "GradientMaskingWarning",
    "centered",
    "centered_surrogate",
    "effective_rank",
    "eigenvector_images",
    "empirical_ntk",
    "gdat",
    "kernel_distance",
    "kernel_predict",
    "kernel_routes",
    "kernel_specialization",
    "kernel_velocity",
    "linearized",
    "max_margin",
    "ntk_operator",
    "pgd",
    "robust_accuracy",
    "robust_svm",
    "robustness_curve",
    "soft_gate_relu",
    "train",
]
