from types import SimpleNamespace

import matplotlib.pyplot as plt
import pytest
from ipywidgets import widget_serialization

from advbias.notebook.report import showing, sliders
from advbias.notebook.report.sliders import add_sliders

CHOICES = {"a": ("a", [1, 2], 2), "b": ("b", [0.5, float("inf")], 0.5)}


def draw(fig, a, b):
    fig.subplots().set_title(f"{a} {b}")


@pytest.fixture
def fig():
    fig = plt.figure()
    draw(fig, 2, 0.5)
    yield fig
    plt.close(fig)


@pytest.fixture
def shown(monkeypatch):
    """What is displayed. The titles of a figure stand for its picture."""
    outputs = []
    monkeypatch.setattr(sliders, "print_figure", lambda fig, base64: " | ".join(ax.get_title() for ax in fig.axes))
    monkeypatch.setattr(showing, "get_ipython", lambda: True)
    for module in (sliders, showing):
        monkeypatch.setattr(module, "display", lambda output, raw=False: outputs.append(output))
    return outputs


def widgets_in(bundle):
    """The controls and the picture, found as a reloaded page finds them: by the id that was saved with the output."""
    saved = {"model": f"IPY_MODEL_{bundle['application/vnd.jupyter.widget-view+json']['model_id']}"}
    controls, picture = widget_serialization["from_json"](saved, None)["model"].children
    return *controls.children, lambda: [output["data"] for output in picture.get_state()["outputs"]]


def request_from(monkeypatch, *, editor):
    kernel = SimpleNamespace(get_parent=lambda: {"content": {"allow_stdin": editor}})
    monkeypatch.setattr(sliders, "get_ipython", lambda: SimpleNamespace(kernel=kernel))


def test_each_move_redraws_into_state_that_a_reloaded_page_can_fetch(fig, shown, monkeypatch):
    request_from(monkeypatch, editor=True)
    add_sliders(fig, draw, **CHOICES)
    a, b, picture = widgets_in(shown[0])
    assert picture() == [{"image/png": "2 0.5"}]
    b.value = float("inf")
    assert picture() == [{"image/png": "2 inf"}]
    a.value = 1
    assert picture() == [{"image/png": "1 inf"}] and len(shown) == 1


def test_the_figure_shows_once_with_its_caption_and_leaves_a_still_picture(fig, shown, monkeypatch, capsys):
    request_from(monkeypatch, editor=True)
    add_sliders(fig, draw, **CHOICES)
    showing.show_with_caption(fig, "", "A caption.")
    assert [each["image/png"] for each in shown] == ["2 0.5"] and not plt.fignum_exists(fig.number)
    assert capsys.readouterr().out == "A caption.\n"


def test_a_failed_redraw_says_so_in_place_of_the_picture(fig, shown, monkeypatch):
    request_from(monkeypatch, editor=True)
    add_sliders(fig, lambda fig, a, b: draw(fig, 1 // (a - 1), b), **CHOICES)
    a, _, picture = widgets_in(shown[0])
    a.value = 1
    assert picture()[0]["text/plain"].startswith("ZeroDivisionError")
    a.value = 2
    assert picture() == [{"image/png": "1 0.5"}]


@pytest.mark.parametrize("kernel", [False, True])
def test_a_script_or_a_headless_run_keeps_the_plain_figure(fig, shown, monkeypatch, capsys, kernel):
    if kernel:
        request_from(monkeypatch, editor=False)
    add_sliders(fig, draw, **CHOICES)
    assert shown == [] and plt.fignum_exists(fig.number) and not capsys.readouterr().out


def test_an_editor_without_ipywidgets_keeps_the_figure_and_says_what_to_install(fig, shown, monkeypatch, capsys):
    request_from(monkeypatch, editor=True)
    monkeypatch.setattr(sliders, "find_spec", lambda name: None)
    add_sliders(fig, draw, **CHOICES)
    assert shown == [] and plt.fignum_exists(fig.number) and "pip install ipywidgets" in capsys.readouterr().out
