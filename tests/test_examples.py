"""The examples in the docstrings. Each runs in an empty namespace and an empty folder, as if pasted alone."""

import doctest
import inspect

import pytest

import advbias
from advbias import notebook
from advbias.papers import li, loo

DOCSTRINGS = {
    f"{module.__name__}.{name}": getattr(module, name).__doc__ or ""
    for module in (advbias, notebook, notebook.draw, li, loo)
    for name in module.__all__
}
EXAMPLES = [name for name, text in DOCSTRINGS.items() if ">>>" in text]


def test_every_function_of_the_library_has_an_example():
    functions = [f"advbias.{name}" for name in advbias.__all__ if not inspect.isclass(getattr(advbias, name))]
    assert [name for name in functions if name not in EXAMPLES] == []


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_prints_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(DOCSTRINGS[name], {}, name, None, 0)
    assert any(line.want for line in example.examples)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0
