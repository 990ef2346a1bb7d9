"""The picture of an item's neighbourhood, and the list of what its prompt shows."""

from __future__ import annotations

import math
from collections import Counter
from html import escape
from itertools import groupby

from graphicl_utils.prompts import Part, Prompt
from graphicl_utils.prompts.selection.picker import ends

from .rings import RADII, Rings, lay_out
from .view import View, caption, class_name, shown

# None of these is the anchor's orange, the neighbours' blue or the demonstrations' green.
PALETTE = ("#e45756", "#bcbd22", "#9d6fd3", "#22c3d6", "#a8785a", "#f58fc8", "#b3246b", "#f5d90a", "#66788a")
SCORES = {"R": "random draw", "P": "PageRank", "S": "cosine similarity"}
LEFT, MIDDLE, COLUMN, HEIGHT = 18, 172, 352, 288

Point = tuple[float, float]


class Picture:
    """Draws from the graph as prompts may see it, so no held-out label or edge appears.

    `keys` numbers the items for highlighting: an item has one key in every prompt on the page.
    """

    def __init__(self, view: View, prompt: Prompt, keys: dict[object, int]) -> None:
        self.view, self.graph, self.keys, self.parts = view, view.task.visible, keys, shown(prompt)
        self._near = {*prompt.labelled_neighbors}
        nodes = [part.item for part in self.parts if not isinstance(part.item, tuple)]
        self.rings: Rings = lay_out(view, nodes)
        labels = self.graph.nodes["label"].array
        others = [node for node in dict.fromkeys([*self.rings.places, *nodes]) if node != view.item]
        self.labels = {node: labels[node] for node in others if isinstance(labels[node], str)}
        common = [name for name, _ in Counter(self.labels.values()).most_common()]
        # With few classes each keeps one colour throughout; with many, the commonest here get the colours.
        order = self.graph.classes if len(self.graph.classes) <= len(PALETTE) else common
        self.colors = {name: color for name, color in zip(order, PALETTE, strict=False) if name in common}

    def html(self) -> str:
        return f'<div class="gi-picture">{self._svg()}{self._legend()}{self._list()}</div>'

    def _svg(self) -> str:
        anchor, *second = ends(self.view.item)
        points = {node: _point(*place) for node, place in self.rings.places.items()}
        points |= dict.fromkeys(second, (LEFT, HEIGHT / 2))
        shapes = [*self._guides(), *self._edges(points)]
        marked = {part.item for part in self.parts}
        for node, point in points.items():
            if node not in marked and node not in (anchor, *second):
                shapes.append(self._dot(node, point, 4.5))
        far = [part.item for part in self.parts if part.item not in self.rings.places]
        step = min(32, (HEIGHT - 50) / max(len(far), 1))
        for number, part in enumerate(self.parts, 1):
            if part.item in self.rings.places:
                radius, angle = self.rings.places[part.item]
                point, beside = points[part.item], _point(radius + 18, angle)
            else:
                y = HEIGHT / 2 + 12 + step * (far.index(part.item) - (len(far) - 1) / 2)
                point, beside = (COLUMN - 8, y), (COLUMN + 20, y)
            shapes.append(self._mark(part, number, point, beside))
        if far:
            shapes.append(f'<path class="gi-guide" d="M{COLUMN - 34} 8V{HEIGHT - 8}"/>')
            shapes.append(_text((COLUMN + 5, 14), "examples" if second else "farther away"))
        for node, letter in zip((anchor, *second), "AB" if second else "?", strict=False):
            tip = f"<title>{escape(caption(self.graph, node))}</title>"
            shapes.append(
                f'<g class="gi-target">{tip}{_circle(points[node], 12)}{_text(points[node], letter)}</g>'
            )
        about = "The anchor, with its neighbours at hops 1 and 2"
        return f'<svg viewBox="0 0 396 {HEIGHT}" role="img" aria-label="{about}">{"".join(shapes)}</svg>'

    def _guides(self) -> list[str]:
        shapes = []
        for hop, radius in enumerate(RADII, 1):
            active = " gi-active" if hop in self.view.template.hops else ""
            shapes.append(_circle(_point(0, 0), radius, f'class="gi-guide{active}"'))
            shapes.append(_text((MIDDLE - radius, HEIGHT / 2 - 9), f"hop {hop}"))
        if self.view.task.kind == "link":
            shapes.append(f'<path class="gi-asked" d="M{LEFT} {HEIGHT / 2}H{MIDDLE}"/>')
        return shapes

    def _edges(self, points: dict[int, Point]) -> list[str]:
        nodes, target = list(points), set(ends(self.view.item))
        among = self.view.task.selectors.adjacency[nodes][:, nodes].tocoo()
        paths = {"gi-edge": "", "gi-edge gi-sideways": ""}
        for one, other in zip(among.row.tolist(), among.col.tolist(), strict=True):
            pair = nodes[one], nodes[other]
            if one < other and set(pair) != target:
                radii = {self.rings.places.get(node, (-1, 0))[0] for node in pair}
                kind = "gi-edge" if len(radii) == 2 else "gi-edge gi-sideways"
                paths[kind] += "M{:.1f} {:.1f}L{:.1f} {:.1f}".format(*points[pair[0]], *points[pair[1]])
        return [f'<path class="{kind}" d="{path}"/>' for kind, path in paths.items()]

    def _dot(self, node: int, point: Point, radius: float) -> str:
        label = self.labels.get(node)
        tip = escape(f"{node}: {caption(self.graph, node)}" + (f"\n{label}" if label else ""))
        fill = f' style="fill: {self._color(label)}"' if label else ""
        return f'<g class="gi-node"{fill}><title>{tip}</title>{_circle(point, radius)}</g>'

    def _color(self, label: str) -> str:
        return self.colors.get(label, "var(--gi-faint)")

    def _mark(self, part: Part, number: int, point: Point, beside: Point) -> str:
        x, y = point
        if isinstance(part.item, tuple):
            body = f'<path class="gi-pair" d="M{x - 10} {y:.1f}h20"/>' if part.label else ""
            body += self._dot(part.item[0], (x - 10, y), 5) + self._dot(part.item[1], (x + 10, y), 5)
        else:
            body = _circle(point, 10.5, 'class="gi-halo"') + self._dot(part.item, point, 6)
        badge = f'<rect x="{beside[0] - 7.5:.1f}" y="{beside[1] - 7:.1f}" width="15" height="14" rx="3"/>'
        attributes = f'class="gi-mark gi-{part.kind}" data-key="{self.keys[part.item]}"'
        return f"<g {attributes}>{body}{badge}{_text(beside, str(number))}</g>"

    def _legend(self) -> str:
        entries = [_swatch(color) + escape(name) for name, color in self.colors.items()]
        if set(self.labels.values()) - set(self.colors):
            entries.append(_swatch(self._color("")) + "other classes")
        if self.view.task.kind == "node":
            entries.append(_swatch("none") + "no training label")
        counts = []
        for hop, nodes in enumerate(self.rings.hops, 1):
            drawn = sum(node in self.rings.places for node in nodes)
            counts.append(
                f"{len(nodes):,} at hop {hop}" + (f" ({drawn} drawn)" if drawn < len(nodes) else "")
            )
        spans = "".join(f"<span>{entry}</span>" for entry in [*entries, ", ".join(counts)])
        return f'<div class="gi-legend">{spans}</div>'

    def _list(self) -> str:
        template, lines = self.view.template, []
        around = "Labelled neighbours" if template.labelled else "Neighbours"
        for near, group in groupby(enumerate(self.parts, 1), lambda entry: self._is_near(entry[1])):
            numbered = list(group)
            letter = template.neighbor_selector if near else template.demonstration_selector
            if near and self.view.task.settings.ablation == "random-neighbors":
                letter = "R"
            score = SCORES.get(letter, f"selector {letter}")
            lines.append(
                f'<div class="gi-heading">{around if near else "Demonstrations"}<i>{score}</i></div>'
            )
            most = max(abs(part.score or 0) for _, part in numbered)
            lines += [self._line(number, part, most) for number, part in numbered]
        return f'<div class="gi-list">{"".join(lines)}</div>'

    def _is_near(self, part: Part) -> bool:
        return part.kind == "neighbor" or part.item in self._near

    def _line(self, number: int, part: Part, most: float) -> str:
        score, label = part.score or 0, self.labels.get(part.item)
        share = max(score, 0) / most if 0 < most < math.inf else 0
        text = escape(caption(self.graph, part.item))
        if isinstance(part.item, tuple):
            text = f"<b>{class_name(part.label)}:</b> {text}"
        swatch = _swatch(self._color(label) if label else "none") if self.view.task.kind == "node" else ""
        return (
            f'<div class="gi-line gi-{part.kind}" data-key="{self.keys[part.item]}">'
            f'<span class="gi-number">{number}</span><span class="gi-name">{swatch}{text}</span>'
            f'<span class="gi-meter"><span style="width: {share:.0%}"></span></span><tt>{score:#.3g}</tt></div>'
        )


def _point(radius: float, angle: float) -> Point:
    return MIDDLE + radius * math.cos(angle), HEIGHT / 2 + radius * math.sin(angle)


def _circle(point: Point, radius: float, attributes: str = "") -> str:
    return f'<circle cx="{point[0]:.1f}" cy="{point[1]:.1f}" r="{radius}" {attributes}/>'


def _text(point: Point, text: str) -> str:
    return f'<text x="{point[0]:.1f}" y="{point[1]:.1f}">{text}</text>'


def _swatch(color: str) -> str:
    return f'<span class="gi-swatch" style="background: {color}"></span>'
