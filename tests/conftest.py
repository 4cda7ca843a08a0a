import os
from contextlib import nullcontext

import jax
import pytest

# Parallel tests, and the processes that they start, share one GPU. Each would reserve three quarters of it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# These tests compile many small programs and run each once. The notebooks and benchmarks run with the optimiser on.
jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def without_rendering(monkeypatch):
    """For a test that reads only a figure's numbers. Rendering would take most of its time."""
    import matplotlib.pyplot as plt

    from advbias.notebook.report import writer

    monkeypatch.setattr(plt.Figure, "savefig", lambda figure, path, **options: path.touch())
    monkeypatch.setattr(writer, "laid_out", lambda figure: nullcontext())
    monkeypatch.setattr(writer, "with_palette", lambda png: png)
    with plt.rc_context():
        yield
    plt.close("all")
