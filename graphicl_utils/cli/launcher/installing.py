"""Bring .venv up to the kit's requirements, doing nothing if it is there already."""

from __future__ import annotations

import json
import sysconfig
import tomllib
from collections.abc import Collection
from dataclasses import replace

from graphicl_utils.cli.offline import manifest

from . import requirements, torch_builds
from .environment import Environment, InstallError, State, say

MODELS_HOOK = (
    "import os, sys; os.environ.setdefault('HF_HUB_CACHE', "
    f"os.path.join(os.path.dirname(sys.prefix), *{manifest.MODELS.parts!a}))\n"
)
"""Run by Python as it starts, so that a kernel opened from an editor finds a bundle's models too."""


def is_current(env: Environment, state: State) -> bool:
    """Say whether `state` was installed here from the files as they are now."""
    return (
        state.folder == str(env.folder)
        and state.packages == requirements.wanted(env.root, state.extras, state.torch)
        and state.project == _project(env)
        and env.is_whole()
    )


def install(env: Environment, extras: Collection[str] = (), torch: bool | None = None) -> State:
    """Install what is missing. Extras and the choice about PyTorch carry over from earlier runs."""
    if is_current(env, goal := _goal(env.state(), extras, torch)):
        return goal
    requirements.wanted(env.root, goal.extras, goal.torch)  # A mistaken extra should show before any work.
    with env.locked():
        state = _prepare(env, torch)
        goal = _goal(state, extras, torch)
        bundle = manifest.read(env.root)
        if bundle and bundle.models:
            (env.site_packages() / "graphicl_bundle.pth").write_text(MODELS_HOOK, encoding="ascii")
        pip = Pip(env, bundle)
        lines = requirements.wanted(env.root, goal.extras, goal.torch)
        if lines != state.packages:
            say(f"Installing into {env.folder}. The first time takes some minutes.")
            if not _install_torch(pip, requirements.pin_of("torch", lines), insist=bool(torch or extras)):
                goal = _goal(goal, (), False)
                lines = requirements.wanted(env.root, goal.extras, False)
            env.remember(replace(state, packages=[]))
            _install_packages(pip, lines)
            env.remember(goal := replace(goal, packages=lines))
        if goal.project != (project := _project(env)):
            if not pip.install("--no-deps", "--editable", "."):
                raise _failure("The kit itself")
            goal.project = project
        env.remember(goal)
    return goal


class Pip:
    """The environment's pip, which tries a bundle's wheels before the network."""

    def __init__(self, env: Environment, bundle: manifest.Manifest | None) -> None:
        self.env = env
        # Relative, since pip splits a path with spaces when it passes it on to build the kit.
        self.links = ["--find-links", manifest.WHEELS.name] if bundle else []
        target = manifest.this_target(env.python_version())
        self.offline = bundle is not None and target in bundle.targets
        if bundle and not self.offline:
            say(f"{bundle.mismatch(target)}\nTrying the network instead.")

    def attempt(self, *arguments: str, quiet: bool = False) -> bool:
        return self.env.run(["-m", "pip", "install", "--prefer-binary", *self.links, *arguments], quiet)

    def install(self, *arguments: str) -> bool:
        if self.offline:
            if self.attempt("--no-index", *arguments):
                return True
            say("The bundle's wheels were not enough. Trying the network.")
        return self.attempt(*arguments)


def _goal(state: State, extras: Collection[str], torch: bool | None) -> State:
    torch = state.torch if torch is None else torch
    kept = [extra for extra in state.extras if torch or extra not in requirements.TORCH_EXTRAS]
    return replace(state, torch=torch, extras=sorted({*kept, *extras}))


def _project(env: Environment) -> str:
    try:
        table = tomllib.loads((env.root / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    except (ValueError, KeyError) as error:
        raise InstallError(f"Cannot read pyproject.toml: {error}.\nUndo the last change to it.") from error
    return json.dumps([table.get("version"), table.get("scripts")])


def _prepare(env: Environment, torch: bool | None) -> State:
    """Leave a working environment with pip, whatever was there, and return its state."""
    state, version = env.state(), env.python_version()
    # Someone whose first install failed may be back with another Python.
    retry = state.made_here and state.project is None and version != sysconfig.get_python_version()
    if retry or not env.is_whole():
        say(f"Creating {env.folder}")
        env.empty()
        env.create()
        state = replace(state, made_here=True, packages=None, project=None)
    elif state.folder and state.folder != str(env.folder):
        say("The kit's folder has moved. Updating the paths in .venv.")
        env.relocate(state.folder)
    # Doing without PyTorch holds even if this run is cut short. Anything else holds once it has worked.
    state = replace(_goal(state, (), state.torch and torch is not False), folder=str(env.folder))
    env.remember(state)
    env.mend()
    return state


def _install_torch(pip: Pip, pin: str | None, insist: bool) -> bool:
    """Install the right build of PyTorch alone, or return False if the kit should go on without."""
    if pin is None or _has_torch(pip.env, pin):
        return True
    if pip.offline:
        say("Looking for PyTorch in the bundle.")
        if pip.attempt("--no-deps", "--no-index", pin, quiet=True):
            return True
        if not insist:
            say(
                "The bundle has no PyTorch that installs on this computer, so the kit goes on without it.\n"
                "With a network, add it later: python run.py setup --torch"
            )
            return False
    if torch_builds.wants_cpu_build():
        say("No NVIDIA GPU here, so looking for PyTorch's CPU build (about 200 MB).")
        for source in torch_builds.cpu_sources(pin):
            if pip.attempt("--no-deps", *source, quiet="--no-index" in source):
                return True
        say(
            "The CPU build cannot be had. Taking the ordinary one, which brings several GB of CUDA libraries."
        )
    if not pip.attempt("--no-deps", pin):
        raise _failure("PyTorch", torch=True)
    return True


def _has_torch(env: Environment, pin: str) -> bool:
    version = pin.partition("==")[2]
    return any(any(env.site_packages().glob(f"torch-{version}{build}.dist-info")) for build in ("", "+*"))


def _install_packages(pip: Pip, lines: list[str]) -> None:
    listing = pip.env.folder / "graphicl-requirements.txt"
    listing.write_text("\n".join(lines), encoding="utf-8")
    if not pip.install("--requirement", str(listing)):
        raise _failure("The packages", torch=requirements.pin_of("torch", lines) is not None)


def _failure(what: str, torch: bool = False) -> InstallError:
    return InstallError(
        f"{what} could not be installed; pip's reason is above.\n"
        "Check the network and the free disk space, then run the same command again: it goes on from here."
        + "\nIf PyTorch is the obstacle, `python run.py setup --no-torch` does without it."
        * torch
    )
