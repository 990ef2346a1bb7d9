"""The `graphicl` command, and what run.py does before anything is installed."""

from .parser import INTERRUPTED, main, make_parser

__all__ = ["INTERRUPTED", "main", "make_parser"]
