"""Cone programs in CVXPY, solved as precisely as its solver allows."""

import math
import warnings
from typing import Any


class SolverFailed(RuntimeError):
    """The cone solver gave no answer at all."""


def cone_norm(theta: Any, p: Any) -> Any:
    """‖θ‖_p for CVXPY, by power cones: its default would round p to a fraction."""
    import cvxpy as cp  # Here and below, because it takes a second to load.

    return cp.norm(theta, p) if p in (1, 2, math.inf) else cp.pnorm(theta, p, approx=False)


def solve(program: Any, **settings: Any) -> None:
    """Solve a CVXPY problem as precisely as Clarabel can, and never less precisely than by its defaults."""
    import cvxpy as cp

    # Power cones with extreme exponents can stall the solver. Shorter steps keep it further inside them.
    attempts = [(1e-12, 0.99, 1e-8), (1e-10, 0.9, 1e-8), (1e-9, 0.7, 1e-8), (1e-8, 0.5, 1e-8), (1e-8, 0.99, 1e-8)]
    # Features that repeat make its linear systems singular. A larger ridge steadies them, and changes no tolerance.
    attempts += [(1e-12, 0.99, 1e-6), (1e-10, 0.9, 1e-5), (1e-9, 0.9, 1e-4)]
    for target, step, ridge in attempts:
        wanted = {f"tol_{name}": target for name in ("gap_abs", "gap_rel", "feas")}
        wanted |= {"max_step_fraction": step, "static_regularization_constant": ridge}
        accepted = {f"reduced_tol_{name}": 1e-8 for name in ("gap_abs", "gap_rel", "feas")}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Solution may be inaccurate")  # It met the accepted tolerances.
            try:
                program.solve(solver=cp.CLARABEL, **wanted, **accepted, **settings)
            except cp.SolverError:
                continue
        if program.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            return
    raise SolverFailed("the cone solver found no precise solution; features of more similar sizes may help")
