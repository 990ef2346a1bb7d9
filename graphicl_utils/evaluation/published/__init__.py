"""The numbers that the paper prints in Tables 1 to 12, inconsistencies included.

Sun, Ma, Fang, Ma and Tan: GraphICL: Unlocking Graph Learning Potential in LLMs through Structured Prompt Design.
"""

from .lookup import Value, figure3, table, value

__all__ = ["Value", "figure3", "table", "value"]
