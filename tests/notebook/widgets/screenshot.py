"""Rebuild figures/explorer.png: python -m tests.notebook.widgets.screenshot --model local:MODEL"""

import argparse
import sys
import tempfile
from pathlib import Path

from .lab import ROOT, find_chromium, open_lab

# The toy graph's text is the kit's own, so a picture of it can be committed.
CELL = """\
import graphicl_utils as gi
task = gi.NodeClassification(gi.load("toy"), embeddings={embeddings!r}, max_neighbors=3, max_demonstrations=3)
task.embeddings
gi.explore(task, {model!r} and gi.connect({model!r}), item={item}, template={template!r})
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="BACKEND:MODEL that answers (default: none, so only the vote shows)")
    parser.add_argument("--embeddings", default="sbert", help='"tfidf" needs no PyTorch')
    parser.add_argument("--item", type=int, default=23)
    parser.add_argument("--template", default="1SGS")
    parser.add_argument("--out", type=Path, default=ROOT / "figures" / "explorer.png")
    args = parser.parse_args()
    if not find_chromium():
        sys.exit("This needs Chromium on PATH.")
    with (
        tempfile.TemporaryDirectory() as folder,
        open_lab(Path(folder), [CELL.format(**vars(args))], {}, scale=1.5) as lab,
    ):
        lab.command("application:toggle-left-area")
        output = lab.run(0)
        problems = output.locator(".gi-error, [data-mime-type$='jupyter.stderr']:has-text('Traceback')")
        output.locator(".gi-prompt").or_(problems).first.wait_for()
        if not problems.count():
            output.locator("button.mod-primary").click()
            output.locator(".gi-answer").or_(problems).first.wait_for()
        if problems.count():
            sys.exit(problems.first.inner_text())
        output.locator("button.mod-primary:enabled").blur()
        lab.page.mouse.move(0, 0)
        output.locator(".gi").screenshot(path=args.out)
    print(f"Wrote {args.out}")


if __name__ == "__main__":
    main()
