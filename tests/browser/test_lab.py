"""`make lab`, on a scratch copy, used as a reader would."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from playwright.sync_api import expect

from advbias.cli.pairs import differing_cells

ROOT = Path(__file__).parents[2]
NAME = "04_robust_svm"
# No browser of its own, and none of the look-ups that JupyterLab's server makes on the network.
OPTIONS = (
    "--no-browser --ip=127.0.0.1 --LabApp.extension_manager=readonly --LabApp.news_url=None "
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
)
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # So that the cells out of view are in the page too.
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


def eventually(page, condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        page.wait_for_timeout(200)


@pytest.fixture
def script(tmp_path):
    shutil.copytree(ROOT / "notebooks", tmp_path / "checkout/notebooks")
    for name in ("Makefile", "pyproject.toml", "requirements.lock"):
        shutil.copy(ROOT / name, tmp_path / "checkout")
    script = tmp_path / "checkout/notebooks" / f"{NAME}.py"
    script.touch()  # As a clone leaves it.
    return script


@pytest.fixture
def lab(script, tmp_path, page):
    """Starts the server, and gives the address of a page of it."""
    for name, settings in SETTINGS.items():
        path = tmp_path / f"config/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(settings))
    folders = {f"JUPYTER_{name.upper()}_DIR": str(tmp_path / name) for name in ("config", "data", "runtime")}
    token, assume_installed = secrets.token_hex(), ["--old-file", f"{sys.prefix}/.installed", "--old-file", "setup"]
    command = ["make", *assume_installed, "lab", f"VENV={sys.prefix}", f"OPTIONS={OPTIONS}"]
    environment = {**os.environ, **folders, "JUPYTER_TOKEN": token}
    with subprocess.Popen(command, cwd=script.parents[1], env=environment, start_new_session=True) as server:
        try:
            eventually(page, lambda: server.poll() is not None or list(tmp_path.glob("runtime/jpserver-*-open.html")))
            (info,) = tmp_path.glob("runtime/jpserver-*.json")
            yield lambda path="": f"{json.loads(info.read_bytes())['url']}{path}?token={token}"
        finally:
            os.killpg(server.pid, signal.SIGTERM)


def in_step(script, line):
    """Whether both files have this line and the same cells. A save may be halfway through either."""
    try:
        return line in script.read_text("utf-8") and not differing_cells(script)
    except (OSError, ValueError):
        return False


def cell_with(page, code):
    """In the notebook that was opened last."""
    return page.locator(".jp-NotebookPanel").last.locator(".jp-CodeCell").filter(has_text=code)


def wait_until_idle(page):
    expect(page.locator("#jp-main-statusbar")).to_contain_text("Idle")


def menu(page, name, entry):
    page.get_by_role("menuitem", name=name, exact=True).click()
    page.locator(".lm-Menu-itemLabel").get_by_text(entry, exact=True).click()


def retype_first_parameter(page, line):
    cell_with(page, "the adversary's norms").locator(".cm-line", has_text="the adversary's norms").click()
    page.keyboard.press("Home")
    page.keyboard.press("Shift+End")
    page.keyboard.insert_text(line)


def drag(page, slider, pixels, picture):
    """Moves the slider, and waits for a new picture."""
    shown = picture.get_attribute("src")
    slider.hover()
    box = slider.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + pixels, box["y"], steps=5)
    page.mouse.up()
    eventually(page, lambda: picture.get_attribute("src") != shown)


def test_change_a_parameter_run_all_move_the_sliders_save_and_reload(lab, page, script, screenshot):
    before, line = script.read_text(encoding="utf-8"), "qs: Several[Exponent] = [1.5]  # the adversary's norms"
    script.with_suffix(".ipynb").touch()  # As after a pull that brought only new outputs.
    page.goto(lab(f"lab/tree/notebooks/{NAME}.ipynb"))
    figure = cell_with(page, '"li_lemma_3_4"').locator(".jp-RenderedImage img")
    old_figure = figure.get_attribute("src")
    wait_until_idle(page)
    retype_first_parameter(page, line)
    menu(page, "Run", "Run All Cells")
    code_cells = sum(cell.cell_type == "code" for cell in nbformat.read(script.with_suffix(".ipynb"), 4).cells)
    sliders = cell_with(page, "add_sliders(fig").locator(".noUi-handle")
    expect(sliders).to_have_count(2)
    expect(page.locator(".jp-CodeCell .jp-InputPrompt").last).to_have_text(f"[{code_cells}]:")
    expect(page.locator(".jp-CodeCell .jp-InputPrompt", has_text="*")).to_have_count(0)
    assert figure.get_attribute("src") != old_figure
    assert set(pd.read_csv(script.parents[1] / "outputs/quick/figures/li_lemma_3_4.csv").q) == {1.5}
    figure.scroll_into_view_if_needed()
    screenshot("lab_new_figure")

    scene = cell_with(page, "add_sliders(fig").locator(".jp-RenderedImage img")
    expect(scene).to_have_count(1)
    expect(cell_with(page, "add_sliders(fig").locator(".jp-OutputArea").first).to_contain_text("Six fixed points")
    first_scene = scene.get_attribute("src")
    for slider, pixels in zip(sliders.all(), (70, -120), strict=True):
        drag(page, slider, pixels, scene)
    scene.scroll_into_view_if_needed()
    screenshot("lab_sliders")

    menu(page, "File", "Save Notebook")
    eventually(page, lambda: in_step(script, line))
    old_line = next(each for each in before.splitlines() if each.startswith("qs: "))
    after = script.read_text(encoding="utf-8")
    assert after == before.replace(old_line, line)
    saved = nbformat.read(script.with_suffix(".ipynb"), 4)
    outputs = [output for cell in saved.cells for output in cell.get("outputs", [])]
    assert not [each for each in outputs if each.output_type == "error" or each.get("name") == "stderr"]
    pictures = {each["data"]["image/png"].strip() for each in outputs if "image/png" in each.get("data", {})}
    assert pictures >= {each.partition(",")[2].strip() for each in (figure.get_attribute("src"), first_scene)}

    last_scene = scene.get_attribute("src")
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    expect(sliders).to_have_count(2)
    expect(scene).to_have_attribute("src", last_scene)
    drag(page, sliders.first, 40, scene)
    expect(scene).to_have_count(1)
    screenshot("lab_sliders_after_reload")


def open_as_notebook(page, path):
    page.locator(".jp-DirListing-item", has_text=path.name).click(button="right")
    for entry in ("Open With", "Notebook"):
        page.locator(".lm-Menu-itemLabel").get_by_text(entry, exact=True).click()
    expect(page.locator("#jp-main-dock-panel .lm-TabBar-tab.jp-mod-current")).to_have_text(path.name)
    expect(cell_with(page, "the adversary's norms")).to_contain_text("seed: Seed = 7")
    wait_until_idle(page)


# One test, since starting JupyterLab costs more than any of its steps.
def test_it_opens_on_the_first_notebook_and_an_edit_of_either_file_reaches_the_other(lab, page, script):
    notebook = script.with_suffix(".ipynb")
    script.write_text(script.read_text("utf-8").replace("seed: Seed = 0", "seed: Seed = 7"), encoding="utf-8")
    assert differing_cells(script)
    page.goto(lab())
    expect(page.locator(".jp-NotebookPanel h1")).to_contain_text("What does adversarial training do")
    wait_until_idle(page)

    open_as_notebook(page, notebook)
    menu(page, "File", "Save Notebook")
    eventually(page, lambda: in_step(script, "seed: Seed = 7"))
    assert "image/png" in notebook.read_text("utf-8")

    open_as_notebook(page, script)
    retype_first_parameter(page, line := "qs: Several[Exponent] = [4]  # the adversary's norms")
    page.keyboard.press("ControlOrMeta+s")
    eventually(page, lambda: in_step(script, line))


def test_opening_a_notebook_and_saving_it_unedited_changes_no_file(lab, page, script):
    """JupyterLab saves by itself after two minutes. The notebook is from another Python, as most readers' are."""
    notebook = script.with_suffix(".ipynb")
    notebook.write_text(re.sub(r'"version": "3\.[\d.]+"', '"version": "3.11.0"', notebook.read_text("utf-8")), "utf-8")
    script.touch()
    before, written = [each.read_text("utf-8") for each in (script, notebook)], script.stat().st_mtime_ns
    page.goto(lab(f"lab/tree/notebooks/{NAME}.ipynb"))
    wait_until_idle(page)
    menu(page, "File", "Save Notebook")
    eventually(page, lambda: script.stat().st_mtime_ns > written and in_step(script, "qs"))
    assert [each.read_text("utf-8") for each in (script, notebook)] == before
