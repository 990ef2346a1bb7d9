"""Run the notebooks at their defaults and save their outputs: python notebooks/refresh.py [NOTEBOOK ...]"""

from __future__ import annotations

import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

WIDGET = "application/vnd.jupyter.widget-view+json"


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    # A widget's state would hold the dataset's text, which is never committed. Its static form holds none.
    client = NotebookClient(notebook, store_widget_state=False, record_timing=False, coalesce_streams=True)
    client.execute(cwd=str(path.parent))
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if _worth_keeping(output.get("data", {}))]
            for output in cell.outputs:
                output.get("data", {}).pop(WIDGET, None)
    nbformat.write(notebook, path)


def _worth_keeping(data: dict[str, str]) -> bool:
    """A progress bar is a widget with no static form."""
    return WIDGET not in data or "text/html" in data


if __name__ == "__main__":
    for path in [Path(name) for name in sys.argv[1:]] or sorted(Path(__file__).parent.glob("*.ipynb")):
        start = time.monotonic()
        refresh(path)
        print(f"{path.name}: {time.monotonic() - start:.0f} s")
