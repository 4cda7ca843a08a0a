"""One web page with all the figures and verdicts of an output folder."""

from jinja2 import Environment

from advbias.notebook.report.records import Record

NAME = "figures.html"
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>advbias: figures and verdicts</title>
<style>
body { font: 1rem/1.5 sans-serif; max-width: 60rem; margin: auto; padding: 1rem; overflow-wrap: break-word; }
figure { margin: 2rem 0; } img { max-width: 100%; max-height: 85vh; }
small, details p { display: block; color: #555; }
</style>
<h1>Figures and verdicts</h1>
<p>During a run, reload this page to see more. The notebooks explain each figure. A verdict speaks only of the scale
that is printed with it, and the quick profile's networks are too small to judge the papers.
<ul>{% for record, _ in sections %}
<li><a href="#{{ loop.index }}">{{ record.notebook }} {{ record.setting }}</a>{% endfor %}
</ul>
{% for record, executed in sections %}<h2 id="{{ loop.index }}">{{ record.notebook }} {{ record.setting }}</h2>
{% if record.notebook in unfinished %}<p><b>Its latest run did not finish. These are from before.</b>{% endif %}
{% for row in record.artifacts | selectattr("artifact") | unique(true, "artifact") if row.artifact.endswith(".png") %}
<figure>
<a href="{{ row.artifact | urlencode }}">
<img src="{{ row.artifact | urlencode }}" alt="{{ row.shows or row.data }}"></a>
<figcaption>{% if not row.paper %}<b>Our own.</b>{% elif row.item %}<b>{{ authors[row.paper] }}, {{ row.item }}.</b>
{%- endif %} {{ row.shows }}
<small>{{ row.data }} <code>{{ row.artifact }}</code>
{% if executed %}Drawn in <a href="{{ executed | urlencode }}">{{ record.notebook }}</a>.{% endif %}</small>
</figcaption></figure>
{% endfor %}{% for row in record.claims %}<details>
<summary>{{ authors.get(row.paper, "Our own")
}}, <b>{{ row.item ~ ": " if row.item }}{{ row.verdict }}.</b> {{ row.claim }}</summary>
<p>{{ row.evidence }}</details>
{% endfor %}{% endfor %}
"""


def page(sections: list[tuple[Record, str]], unfinished: set[str]) -> str:
    """Each section is a record and its executed notebook. Names from a user's files are escaped, and stay text."""
    template = Environment(autoescape=True).from_string(_PAGE)
    return template.render(sections=sections, unfinished=unfinished, authors={"li": "Li et al.", "loo": "Loo et al."})
