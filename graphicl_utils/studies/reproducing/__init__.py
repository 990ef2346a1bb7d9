"""Running what a table or figure of the paper needs, and setting the outcome beside the published one."""

from .recipes import RECIPES, plan
from .running import reproduce
from .side_by_side import Reproduction

__all__ = ["RECIPES", "Reproduction", "plan", "reproduce"]
