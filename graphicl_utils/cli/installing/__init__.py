"""Bring .venv up to the kit's requirements, with the standard library and pip alone."""

from __future__ import annotations

import importlib.util
import json
import shutil
import sysconfig
import tempfile
from collections.abc import Collection
from pathlib import Path

from graphicl_utils.errors import MissingDependencyError, SettingError

from . import manifest, requirements, torch_builds
from .environment import Environment, State
from .steps import say

MODELS_HOOK = (
    "import os, sys; os.environ.setdefault('HF_HUB_CACHE', "
    f"os.path.join(os.path.dirname(sys.prefix), *{manifest.MODELS.parts!a}))\n"
)
"""Run by Python as it starts, so that a kernel opened from an editor finds a bundle's models too."""


def is_current(env: Environment, state: State) -> bool:
    """Say whether `state` was installed here from the files as they are now."""
    wanted = requirements.wanted(env.root, state.extras, state.torch), _project(env), str(env.folder)
    return (state.packages, state.project, state.folder) == wanted and env.is_whole()


def obstacle(env: Environment, torch: bool = True) -> str:
    """Return the cause and remedy of what would stop an installation, or "" if nothing would."""
    whole, in_use = env.is_whole(), env.python.exists() or (env.folder / "conda-meta").exists()
    if in_use and not (whole or env.state().made_here):  # Rebuilding it would delete the user's packages.
        return (
            f"{env.folder} is an environment of your own, but not a venv of Python 3.11 or newer.\n"
            "Rename or delete it, then run the command again."
        )
    if not (whole or importlib.util.find_spec("ensurepip")):
        return (
            "This Python cannot make an environment.\nOn Debian or Ubuntu run: sudo apt install python3-venv"
        )
    # Where Windows allows only 259 characters, a path as long as the packages' longest cannot be made.
    longest = 192 if torch else 162
    try:
        with tempfile.TemporaryDirectory(prefix="." + "x" * 51, dir=env.root) as probe:
            Path(probe, "x" * (longest - 62)).touch()
    except OSError as error:
        return (
            f"Cannot make a file with a path {longest} characters longer than {env.root} ({error.strerror}).\n"
            f"Move the kit to a writable folder whose path has at most {259 - longest} characters, "
            r"such as C:\graphicl on Windows."
        )
    return ""


def install(env: Environment, extras: Collection[str] = (), torch: bool | None = None) -> State:
    """Install what is missing. Extras and the choice about PyTorch carry over from earlier runs."""
    if is_current(env, goal := _asking(env.state(), extras, torch)):
        return goal
    if problem := obstacle(env, goal.torch):
        raise SettingError(problem)
    with env.locked():
        # Doing without PyTorch holds even if this run is cut short. Anything else holds once it has worked.
        state = _prepare(env, _asking(env.state(), (), False if torch is False else None))
        goal, pip = _asking(state, extras, torch), Pip(env)
        if (lines := requirements.wanted(env.root, goal.extras, goal.torch)) != state.packages:
            if (pin := requirements.pin_of("torch", lines)) and not pip.torch(pin, bool(torch or extras)):
                goal = _asking(goal, (), False)
                lines = requirements.wanted(env.root, goal.extras, False)
            env.remember(state._replace(packages=[]))
            listing = env.folder / "graphicl-requirements.txt"
            listing.write_text("\n".join(lines), encoding="utf-8")
            pip.install("the packages", "--requirement", str(listing))
            goal = env.remember(goal._replace(packages=lines))
        if goal.project != _project(env):
            pip.install("the kit", "--no-deps", "--editable", ".")
        return env.remember(goal._replace(project=_project(env)))


class Pip:
    """The environment's pip, which tries a bundle's wheels before the network."""

    def __init__(self, env: Environment) -> None:
        self.env, bundle, target = env, manifest.read(env.root), manifest.this_target(env.python_version())
        # Relative, since pip splits a path with spaces when it passes it on to build the kit.
        self.links = ["--find-links", manifest.WHEELS.name] if bundle else []
        self.offline = bundle is not None and target in bundle.targets
        if bundle and not self.offline:
            say(f"{bundle.mismatch(target)}\nTrying the network instead.")
        if bundle and bundle.models:
            (env.site_packages() / "graphicl_bundle.pth").write_text(MODELS_HOOK, encoding="ascii")

    def attempt(self, *arguments: str) -> bool:
        return self.env.run("pip", "install", "--prefer-binary", *self.links, *arguments)

    def install(self, what: str, *arguments: str) -> None:
        say(f"Installing {what}")
        if not ((self.offline and self.attempt("--no-index", *arguments)) or self.attempt(*arguments)):
            ending = self.env.log.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-2:]
            raise MissingDependencyError(
                "\n  ".join([f"Could not install {what}. pip's last words:", *ending])
                + f"\nThe whole log is in {self.env.log}\n"
                "Check the network and the free disk space, then run the same command again: it goes on from here.\n"
                "If PyTorch is the obstacle, `python run.py setup --no-torch` does without it."
            )

    def torch(self, pin: str, insist: bool) -> bool:
        """Install the right build of PyTorch alone, or return False if the kit should go on without."""
        if any(self.env.site_packages().glob(f"torch-{pin.partition('==')[2]}[.+]*")):
            return True
        if self.offline:
            say("Installing PyTorch from the bundle")
            if self.attempt("--no-deps", "--no-index", pin):
                return True
            if not insist:
                say(
                    "It has none for this computer, so the kit goes on without. Later: python run.py setup --torch"
                )
                return False
        for build, why in (builds := torch_builds.suited()):
            say(f"Installing PyTorch's {build} build, since {why}")
            if any(self.attempt("--no-deps", *source) for source in torch_builds.sources(pin, build)):
                return True
        if builds:
            say("It cannot be had. Taking the ordinary build, which brings several GB of CUDA libraries.")
        self.install("PyTorch", "--no-deps", pin)
        return True


def _asking(state: State, extras: Collection[str], torch: bool | None) -> State:
    torch = state.torch if torch is None else torch
    kept = [extra for extra in state.extras if torch or extra not in requirements.TORCH_EXTRAS]
    return state._replace(torch=torch, extras=sorted({*kept, *extras}))


def _project(env: Environment) -> str:
    """Return what pip writes down of an editable kit, which only installing it again can change."""
    project = requirements.pyproject(env.root)["project"]
    return json.dumps([project.get("version"), project.get("scripts")])


def _prepare(env: Environment, state: State) -> State:
    """Leave a working environment with pip, whatever was there, and return its state."""
    # Someone whose first install failed may be back with another Python.
    retry = state.made_here and not state.project and env.python_version() != sysconfig.get_python_version()
    if retry or not env.is_whole():
        say(f"Creating {env.folder}. Filling it takes some minutes, once.")
        state = env.remember(state._replace(made_here=True, packages=None, project=None))
        env.create()
    elif state.folder and state.folder != str(env.folder):
        say("The kit's folder has moved. Updating the paths in .venv")
        env.relocate(Path(state.folder))
    state = env.remember(state._replace(folder=str(env.folder)))
    for record in env.site_packages().glob("*.dist-info"):
        if not (record / "INSTALLER").exists():  # pip writes it last, so this package is half written
            shutil.rmtree(record)
    if not any(env.site_packages().glob("pip-*.dist-info")) and not env.run("ensurepip"):
        raise MissingDependencyError(f"This Python could not set up pip. The reason is in {env.log}")
    return state
