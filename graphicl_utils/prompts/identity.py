"""Telling one piece of a user's code from another, alike in every process, so that their runs get different ids."""

from __future__ import annotations

import copyreg
import dis
import hashlib
import inspect
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from operator import methodcaller
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from graphicl_utils.datasets.hashing import digest
from graphicl_utils.errors import SettingError


def name_of(code: Any) -> str:
    """Return the name by which a user knows a function, a partial, a callable object or a class."""
    return name_of(code.func) if isinstance(code, partial) else getattr(code, "__name__", type(code).__name__)


def signature(code: Any) -> str:
    """Return "name:digest". The digest covers the code and every value that it holds or reads, as they are now."""
    return f"{name_of(code)}:{state_digest(code)}"


def state_digest(value: Any) -> str:
    """Return eight hexadecimal digits that depend on everything reachable from `value`."""
    # Each value is kept, as Python may give a dead one's id to another.
    seen: dict[int, tuple[Any, str]] = {}

    def visit(value: Any) -> Any:
        if type(value) in (type(None), bool, int, float, str):
            return value
        if isinstance(value, bytes):
            return hashlib.sha256(value).hexdigest()
        if id(value) not in seen:
            seen[id(value)] = value, "itself"
            facts = [visit(part) for part in _parts(value)]
            if isinstance(value, set | frozenset):
                facts.sort(key=repr)
            seen[id(value)] = value, digest(*facts)
        return seen[id(value)][1]

    try:
        return visit(value)[:8]
    except RecursionError:
        raise SettingError(
            f"{name_of(value)} holds a value that is nested too deeply to identify its runs. Keep it in a flat table."
        ) from None


def uncached(value: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    """Leave out the attributes that an object computes on first use."""
    cached = [
        name for name in attributes if isinstance(getattr(type(value), str(name), None), cached_property)
    ]
    return {name: held for name, held in attributes.items() if name not in cached}


def is_kits(kind: type) -> bool:
    """Say whether a class is one of the kit's own."""
    return kind.__module__.startswith("graphicl_utils.")


def _is_installed(module: str | None) -> bool:
    """Say whether a module is Python's, the kit's or an installed library's, whose code is known by name alone."""
    folders = Path(getattr(sys.modules.get(module or ""), "__file__", None) or "").parts
    known = str(module).partition(".")[0] in (*sys.stdlib_module_names, "graphicl_utils")
    return known or "site-packages" in folders or "dist-packages" in folders


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if kind in (list, tuple, set, frozenset, dict):
        return [kind.__name__, *(value.items() if kind is dict else value)]
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, type | ModuleType):
        module = getattr(value, "__module__", value.__name__)
        # A class that `exec` defines claims to be a built-in, though no real one stores that claim.
        claimed = module == "builtins" and isinstance(value, type) and "__module__" in vars(value)
        if _is_installed(module) and not claimed:
            return [value.__name__]
        own = {
            name: held for name, held in vars(value).items() if name[:2] != "__" or inspect.isfunction(held)
        }
        return [value.__name__, getattr(value, "__bases__", ()), own]
    return _object_parts(value)


def _object_parts(value: Any) -> list[Any]:
    """Return what pickling would keep. A pickle's own bytes name functions only, and differ between processes."""
    kind = type(value)
    identity = getattr(kind, "_identity", None) or getattr(kind, "identity", None)
    if identity and any(map(is_kits, kind.__mro__)):
        return [kind, identity(value)]  # Tasks and models fill caches as they work.
    if hasattr(kind, "__torch_function__"):  # A tensor pickles its address.
        return [value.detach().cpu().double().numpy()]
    try:
        recipe: Any = copyreg.dispatch_table.get(kind, methodcaller("__reduce_ex__", 4))(value)
    except Exception:  # Properties, views and locks cannot be pickled, and say so in many ways.
        recipe = kind.__name__
    if isinstance(recipe, str):
        members = (
            value.items() if isinstance(value, Mapping) else value if isinstance(value, Collection) else ()
        )
        return [recipe, *members, *(getattr(value, name, None) for name in ("fget", "__wrapped__"))]
    parts = [list(part) if isinstance(part, Iterator) else part for part in recipe]
    return [uncached(value, part) if isinstance(part, dict) else part for part in parts]


def _function_parts(function: FunctionType) -> list[Any]:
    held = [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()]
    held += filter(None, [function.__defaults__, function.__kwdefaults__, vars(function)])
    if _is_installed(function.__globals__.get("__name__")):
        return [function.__qualname__, *held]
    steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
    # The body of a class reads globals by LOAD_NAME, and always its module's name among them.
    reads = [(step.opname, step.argval) for step in steps]
    names = {
        name for how, name in reads if how == "LOAD_GLOBAL" or (how == "LOAD_NAME" and name != "__name__")
    }
    read = [(name, function.__globals__[name]) for name in sorted(names & function.__globals__.keys())]
    read = [pair for pair in read if not (inspect.ismodule(pair[1]) and _is_installed(pair[1].__name__))]
    return [_source(function.__code__), *held, *read]


@cache
def _source(code: CodeType) -> str | CodeType:
    """Return the code's text, which unlike bytecode is the same under every Python, if it can be trusted."""
    file = Path(code.co_filename)
    with suppress(OSError, SyntaxError):
        # A file may have been edited since its import, and lambdas can share a line.
        saved = (
            _nested(compile(file.read_bytes(), file, "exec", dont_inherit=True)) if file.is_file() else [code]
        )
        if code in saved and code.co_name != "<lambda>" and code.co_filename != "<string>":
            return inspect.getsource(code)
    return code


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
