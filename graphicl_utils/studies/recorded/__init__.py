"""Real runs that come with the kit, so that figures open at once with no model."""

from .catalog import find, load, names

__all__ = ["find", "load", "names"]
