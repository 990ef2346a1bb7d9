"""A prompt as a notebook shows it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jinja2 import Environment

# Translucent, so that they suit light and dark themes.
COLORS = {
    "task": "rgba(150, 150, 150, 0.18)",
    "anchor": "rgba(230, 159, 0, 0.28)",
    "neighbor": "rgba(0, 114, 178, 0.24)",
    "demonstration": "rgba(0, 158, 115, 0.26)",
    "component": "rgba(213, 94, 0, 0.26)",
    "cot": "rgba(204, 121, 167, 0.32)",
}

# The classes keep MathJax away, so that dollar signs in a node's text stay as they are.
_PROMPT = """\
<pre class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap">
{%- for part in parts if part.text -%}
  {%- if loop.changed(part.kind == "task") -%}
    {{ "" if loop.first else "\\n\\n" }}<b>{{ "system" if part.kind == "task" else "user" }}</b>{{ "\\n" }}
  {%- endif -%}
  <span style="background: {{ colors.get(part.kind, "none") }}" title="{{ part.kind }}
    {%- if part.item is not none %} {{ part.item }}{% endif %}
    {%- if part.score is not none %}, score {{ "%.4g" % part.score }}{% endif %}
    {%- if part.cut %}, {{ part.cut }} characters cut{% endif %}">{{ part.text }}</span>
{%- endfor -%}
</pre>"""


def prompt_html(parts: Sequence[Any]) -> str:
    """Return a prompt's parts, each coloured by its kind."""
    return Environment(autoescape=True).from_string(_PROMPT).render(parts=parts, colors=COLORS)
