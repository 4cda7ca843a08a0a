"""Sliders over a figure. Where nobody could move them, there is only the figure."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec

import matplotlib.pyplot as plt
from IPython import get_ipython
from IPython.core.pylabtools import print_figure
from IPython.display import display
from matplotlib.figure import Figure


def add_sliders(fig: Figure, draw: Callable[..., object], **sliders: tuple[str, Sequence[float], float]) -> None:
    """Show `fig`, drawn at the sliders' starts. Moving one clears it and calls `draw(fig, name=value, ...)`.

    Each slider is `(label, values, start)`. Call this before `Report.figure`, which then adds only the caption.
    """
    if not _reader_is_present():
        return
    if find_spec("ipywidgets") is None:
        print("For sliders over this figure: pip install ipywidgets, and restart Jupyter.")
        return
    from ipywidgets import HBox, Output, SelectionSlider, VBox

    controls = {
        name: SelectionSlider(
            description=label,
            options=[(f"{value:g}", value) for value in values],
            value=start,
            continuous_update=False,  # Else a drag queues up a run for every position that it passes.
        )
        for name, (label, values, start) in sliders.items()
    }
    # A reloaded page forgets its display ids and ignores their updates, but fetches a widget's state from the kernel.
    picture = Output()

    def show(data: dict[str, str]) -> None:
        picture.outputs = ({"output_type": "display_data", "data": data, "metadata": {}},)

    def redraw(_change: object) -> None:
        fig.clear()
        try:
            draw(fig, **{name: control.value for name, control in controls.items()})
            show({"image/png": print_figure(fig, base64=True)})
        except Exception as error:  # Jupyter would put it in a log that nobody sees.
            show({"text/plain": f"{type(error).__name__}: {error}"})

    for control in controls.values():
        control.observe(redraw, "value")
    show(still := {"image/png": print_figure(fig, base64=True)})
    # A viewer without widgets, such as GitHub's, takes the still picture.
    display(VBox([HBox(list(controls.values())), picture])._repr_mimebundle_() | still, raw=True)
    plt.close(fig)  # Else the end of the cell shows it a second time.


def _reader_is_present() -> bool:
    """Jupyter's editors offer to answer `input()`. Papermill, nbclient and nbval do not."""
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel is not None and bool(kernel.get_parent()["content"].get("allow_stdin"))
