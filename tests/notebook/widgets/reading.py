"""Reading a widget as its user would."""

from bs4 import BeautifulSoup


def find(widget, selector):
    """Return the elements that match, among all the HTML that a widget shows."""
    if widget.layout.display == "none":
        return []
    if hasattr(widget, "children"):
        return [found for child in widget.children for found in find(child, selector)]
    return (
        BeautifulSoup(widget.value, "html.parser", preserve_whitespace_tags={"span"}).select(selector)
        if type(widget).__name__ in ("HTML", "Status")
        else []
    )


def text(widget, selector):
    return " ".join(element.get_text(" ") for element in find(widget, selector))


def messages(explorer):
    return [
        {"role": block["data-role"], "content": block.get_text()} for block in find(explorer, "[data-role]")
    ]


def type_code(explorer, code):
    explorer._controls.code.value = code
