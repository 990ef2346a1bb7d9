"""What node classification and link prediction have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import fields
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any, Self

from graphicl_utils.datasets.embeddings import Matrix, embed, embedding_name
from graphicl_utils.datasets.graph import PARTS, NodeIds, TextGraph
from graphicl_utils.datasets.hashing import digest
from graphicl_utils.errors import PromptTooLongError, SettingError, check_choice, check_count
from graphicl_utils.prompts import Prompt
from graphicl_utils.prompts.fit import fit
from graphicl_utils.prompts.render import Renderer, cot_form
from graphicl_utils.prompts.selection import Item, Picker, Selection, Selectors
from graphicl_utils.prompts.templates import Template, parse_template
from graphicl_utils.prompts.wording import identifying, load_wording

from .settings import differences_from_paper, make_settings

if TYPE_CHECKING:
    from graphicl_utils.llm.base import LLM


class Task(ABC):
    """A graph, a split of its items, and the way prompts are built for them."""

    kind: str
    """"node" or "link"."""
    classes: list[Any]
    """What `truth` can return: class names, or False and True."""
    choices: list[str]
    """How the model is to write each class."""
    visible: TextGraph
    """The graph as prompts, selectors and baselines may see it: no held-out label or edge."""
    descriptions: dict[str, str]
    """What the classes are about, as templates with +D say."""

    def __init__(self, graph: TextGraph, own: dict[str, Any], given: dict[str, Any], **defaults: Any) -> None:
        if not isinstance(graph, TextGraph):
            raise SettingError(
                f"A task takes a graph from gi.load or gi.read_graph, not {type(graph).__name__}."
            )
        self.graph, self.descriptions = graph, {}
        self.arguments = {**{name: value for name, value in own.items() if value is not None}, **given}
        self.settings = make_settings(given, defaults, list(own))
        self.wording = load_wording(self.kind, graph.name, self.settings.wording)
        self._embedding_name = embedding_name(graph, self.settings.embeddings)

    def _prepare(self, pool: NodeIds, labels: NodeIds) -> None:
        """Finish construction, given the training items and their labels."""
        s = self.settings
        self.selectors = Selectors(self.visible, lambda: self.embeddings, s.seed, s.selectors)
        self._picker = Picker(
            self.selectors,
            pool,
            labels,
            s.max_neighbors,
            s.max_demonstrations,
            s.exclude_neighbors,
            s.ablation,
        )
        self._renderer = Renderer(
            self.visible, self.wording, self.classes, s.text == "full", self.descriptions
        )
        if s.preset:
            differences = differences_from_paper(s, self._embedding_name, self.graph.name, self.kind)
            print("The paper's preset: full texts and generated answers. Still unlike the paper:")
            print("\n".join(f"- {difference}" for difference in differences))

    @property
    @abstractmethod
    def templates(self) -> list[str]:
        """The paper's codes for this task."""

    @abstractmethod
    def truth(self, item: Item) -> Any:
        """Return an item's true class."""

    @abstractmethod
    def check_item(self, item: Item) -> Item:
        """Return the item as plain ints, refusing one that is not in the graph."""

    @abstractmethod
    def _items(self, part: str) -> list[Item]: ...

    @abstractmethod
    def _sample_order(self, part: str) -> NodeIds: ...

    @abstractmethod
    def _describe_split(self) -> dict[str, Any]: ...

    @cached_property
    def train(self) -> list[Item]:
        return self._items("train")

    @cached_property
    def valid(self) -> list[Item]:
        return self._items("valid")

    @cached_property
    def test(self) -> list[Item]:
        return self._items("test")

    @cached_property
    def embeddings(self) -> Matrix:
        """The vectors behind similarity, computed when first needed."""
        return embed(self.visible, self.settings.embeddings)

    def sample(self, n: int | None = None, on: str = "test") -> list[Item]:
        """Return `n` items of one part, or all, in a random order. A sample begins every larger one."""
        check_choice("on", on, PARTS)
        items = getattr(self, on)
        if not items:
            raise SettingError(f"{self.graph.name} has no labelled {on} items. Choose another part with on=.")
        order = self._sample_order(on)[: None if n is None else check_count("n", n)]
        return [items[place] for place in order]

    def template(self, code: str | Template) -> Template:
        """Read a code, refusing one that this task cannot build."""
        template = parse_template(code)
        if template.labelled and self.kind == "link":
            raise SettingError(
                f"Link prediction has no labelled neighbours. Drop the prime from {template.code}."
            )
        if template.described and not self.descriptions:
            remedy = "Pass descriptions={class: text} to the task, or drop" if self.kind == "node" else "Drop"
            raise SettingError(
                f"This task has no descriptions of its classes. {remedy} the D from {template.code}."
            )
        for letter in template.neighbor_selector + template.demonstration_selector:
            if letter not in self.selectors.letters:
                raise SettingError(
                    f"{template.code} asks for selector {letter}, and this task has {self.selectors.letters}. "
                    f'To add your own, pass selectors={{"{letter}": function}} to the task.'
                )
        return template

    def select(self, item: Item, template: str | Template) -> Selection:
        """Return the neighbours and demonstrations that a template chooses for an item."""
        return self._picker.select(self.check_item(item), self.template(template))

    def prompt(
        self,
        item: Item,
        template: str | Template = "XXXX",
        cot: bool | str = False,
        llm: LLM | None = None,
        reserve: int | None = None,
    ) -> Prompt:
        """Build one prompt. Given `llm`, fit it to that model's window, less `reserve` tokens for the reply."""
        item, parsed, form = self.check_item(item), self.template(template), cot_form(cot)
        selection = self._picker.select(item, parsed)
        if llm is None:
            return self._renderer.render(item, parsed, selection, form)
        if reserve is None:
            reserve = self.reply_tokens(llm, self.default_answer(llm, cot), cot)
        prompt = fit(
            lambda kept, limit: self._renderer.render(item, parsed, kept, form, limit),
            selection,
            lambda candidate: llm.fits(candidate.messages, reserve),
            keep_demonstrations=parsed.scope == "C",
        )
        if prompt is None:
            needs = "the task, the anchor" + " and one demonstration per class" * (parsed.scope == "C")
            raise PromptTooLongError(
                f"{parsed.code} does not fit {llm.name}: {needs} and {reserve} tokens for the reply exceed its "
                f"window of {llm.context} tokens.\nUse a larger context=, a smaller max_tokens= or another template."
            )
        return prompt

    def default_answer(self, llm: LLM, cot: bool | str = False) -> str:
        """Return the answer mode used when none is chosen."""
        return "generate" if cot or self.settings.preset == "paper" else llm.answers[0]

    def reply_tokens(self, llm: LLM, answer: str, cot: bool | str = False) -> int:
        """Return the tokens set aside for a reply when no `max_tokens` is chosen."""
        if answer == "generate":
            return min(512 if cot else 256, llm.context // 2)
        # A token covers at least a byte; two more allow for a space and the terminator.
        return len((self.wording["answer_prefix"] + max(self.choices, key=len)).encode()) + 2

    def replace(self, **changes: Any) -> Self:
        """Return the same task with some arguments changed."""
        task = type(self)(changes.pop("graph", self.graph), **{**self.arguments, **changes})
        same_vectors = task.graph is self.graph and task._embedding_name == self._embedding_name
        if same_vectors and "embeddings" in vars(self):
            task.embeddings = self.embeddings
        return task

    @cached_property
    def _fingerprint(self) -> str:
        return self.graph.fingerprint()

    def describe(self) -> dict[str, Any]:
        """Return, as JSON values, everything on the task's side that affects a result."""
        settings = {field.name: getattr(self.settings, field.name) for field in fields(self.settings)}
        info, wording = self.graph.info, identifying(self.wording, self.kind, self.graph.name)
        used = self.arguments.get("descriptions") or self.wording.get("describe_classes")
        described = {"descriptions": digest(self.descriptions)[:16]} if used else {}
        return {
            "dataset": self.graph.name,
            "kind": self.kind,
            "fingerprint": self._fingerprint,
            "classes": self.classes,
            "choices": self.choices,
            **settings,
            **self._describe_split(),
            "embeddings": self._embedding_name,
            "selectors": self.selectors.describe(),
            "wording": digest(wording, info.noun, info.plural, info.relation, info.description)[:16],
            **described,
        }

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(self._sample_order(part)):,} {part}" for part in PARTS)
        return f"<{type(self).__name__} on {self.graph.name}: {sizes}; {len(self.templates)} templates>"

    def _repr_html_(self) -> str:
        return f'<div class="tex2jax_ignore mathjax_ignore">{escape(repr(self)[1:-1])}</div>'
