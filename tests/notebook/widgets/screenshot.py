"""Retake a widget's picture, which notebooks/refresh.py puts in the saved notebooks.

python -m tests.notebook.widgets.screenshot --model local:MODEL    # figures/explorer.png
python -m tests.notebook.widgets.screenshot --browser              # figures/widgets/browser.png
"""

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
BROWSER = 'import graphicl_utils as gi; gi.browse(gi.recorded.load("scipy-docs-nodes"))'


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="BACKEND:MODEL that answers (default: none, so only the vote shows)")
    parser.add_argument("--embeddings", default="sbert", help='"tfidf" needs no PyTorch')
    parser.add_argument("--item", type=int, default=23)
    parser.add_argument("--template", default="1SGS")
    parser.add_argument("--browser", action="store_true", help="the results browser, on the built-in graph")
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()
    out = args.out or ROOT / "figures" / ("widgets/browser.png" if args.browser else "explorer.png")
    cell = BROWSER if args.browser else CELL.format(**vars(args))
    if not find_chromium():
        sys.exit("This needs Chromium on PATH.")
    with (
        tempfile.TemporaryDirectory() as folder,
        open_lab(Path(folder), [cell], {}, scale=1.5) as lab,
    ):
        lab.command("application:toggle-left-area")
        output = lab.run(0)
        problems = output.locator(".gi-error, [data-mime-type$='jupyter.stderr']:has-text('Traceback')")
        output.locator(".gi-prompt, .gi-mistakes .gi-headline").or_(problems).first.wait_for()
        if not (problems.count() or args.browser):
            output.locator("button.mod-primary").click()
            output.locator(".gi-answer").or_(problems).first.wait_for()
        if problems.count():
            sys.exit(problems.first.inner_text())
        output.locator("button.mod-primary:enabled").blur()
        lab.page.mouse.move(0, 0)
        output.locator(".gi").screenshot(path=out)
    print(f"Wrote {out}")


if __name__ == "__main__":
    main()
