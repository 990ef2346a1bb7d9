"""The kit's .venv: what it holds, mending it, and running its Python."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import signal
import sqlite3
import subprocess
import venv
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from graphicl_utils.errors import SettingError

from . import steps

BUILDER = venv.EnvBuilder(symlinks=os.name != "nt", prompt="graphicl")
SCRIPT_START = re.compile(rb"\A#!(/bin/sh\n'''exec' .*\n' '''|.*/\.venv/bin/python[\d.]*)\n")


class State(NamedTuple):
    """What was asked for, and what was last installed in full."""

    version: int = 1
    folder: str = ""
    made_here: bool = False
    """False for an environment that the user made, which may hold their own packages."""
    torch: bool = True
    extras: Sequence[str] = ()
    packages: list[str] | None = None
    project: str | None = None


class Environment:
    def __init__(self, root: Path) -> None:
        self.root, self.folder = root, root / ".venv"
        self.scripts = self.folder / ("Scripts" if os.name == "nt" else "bin")
        self.python = self.scripts / ("python.exe" if os.name == "nt" else "python")
        self.log, self._state = self.folder / "graphicl.log", self.folder / "graphicl.json"

    def python_version(self) -> str:
        """Return the version of the environment's Python, such as "3.12", or "" if the kit cannot use it."""
        code = "import sys; sys.version_info >= (3, 11) and print(*sys.version_info[:2], sep='.')"
        try:
            return subprocess.run([self.python, "-ISc", code], capture_output=True, text=True).stdout.strip()
        except OSError:
            return ""

    def site_packages(self) -> Path:
        return (
            self.folder
            / ("Lib" if os.name == "nt" else f"lib/python{self.python_version()}")
            / "site-packages"
        )

    def is_whole(self) -> bool:
        return (
            (self.folder / "pyvenv.cfg").is_file()
            and bool(self.python_version())
            and self.site_packages().is_dir()
        )

    def state(self) -> State:
        try:
            stored = json.loads(self._state.read_bytes())
        except (OSError, ValueError):
            return State()
        if stored["version"] > State().version:
            raise SettingError(f"{self.folder} was made by a newer kit. Delete that folder and run again.")
        return State(**stored)

    def remember(self, state: State) -> State:
        self._state.write_text(json.dumps(state._asdict(), indent=1), encoding="utf-8")
        return state

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second run.py from installing at the same time."""
        # SQLite's lock works on every system, and ends with a killed process.
        self.folder.mkdir(exist_ok=True)
        with closing(sqlite3.connect(self.folder / "graphicl.lock", timeout=1)) as lock:
            if _is_taken(lock):
                steps.say("Waiting for another run.py to finish installing.")
                while _is_taken(lock):
                    pass
            self.log.write_bytes(b"")
            yield

    def create(self) -> None:
        for path in self.folder.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
        BUILDER.create(self.folder)

    def relocate(self, old: Path) -> None:
        """Point the scripts and the kit's own path at this folder, which was at `old`."""
        before = old / self.python.relative_to(self.folder)
        if os.name == "nt":
            stale, fresh = re.compile(b'#!"?%s"?' % re.escape(os.fsencode(before))), f'#!"{self.python}"'
        else:  # By way of the shell, since a plain first line cannot hold a space.
            stale = SCRIPT_START
            fresh = f"#!/bin/sh\n'''exec' {shlex.quote(str(self.python))} \"$0\" \"$@\"\n' '''\n"
        for script in self.scripts.iterdir():
            if script.name.lower().startswith("activate"):
                script.unlink()
            elif script.is_file() and (found := stale.search(text := script.read_bytes())):
                script.write_bytes(text.replace(found[0], os.fsencode(fresh), 1))
        BUILDER.setup_scripts(BUILDER.ensure_directories(str(self.folder)))
        for paths in self.site_packages().glob("*.pth"):
            if paths.read_bytes().strip() == os.fsencode(old.parent):
                paths.write_bytes(os.fsencode(self.root))

    def variables(self) -> dict[str, str]:
        """Return the variables of a shell in which this environment is active, and no other."""
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
        variables |= {"VIRTUAL_ENV": str(self.folder), "PIP_USER": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        # A kernel called python3 in the user's own Jupyter folders must not win over this one.
        for name, first in (("PATH", self.scripts), ("JUPYTER_PATH", self.folder / "share" / "jupyter")):
            variables[name] = os.pathsep.join(filter(None, [str(first), os.environ.get(name)]))
        return variables

    def run(self, module: str, *arguments: str) -> bool:
        """Run `python -m module` as a step of the installation, and say whether it worked."""
        variables, site = self.variables(), self.site_packages()
        variables.pop("PYTHONPATH", None)  # pip would take the packages there for installed
        if any(pip.name >= "pip-24.1" for pip in site.glob("pip-*.dist-info")):
            variables["PIP_PROGRESS_BAR"] = "raw"  # An older pip cannot report a download's progress.
        return steps.run([str(self.python), "-m", module, *arguments], self.log, site, variables)

    def hand_over(self, module: str, arguments: Sequence[str]) -> int:
        """Become `python -m module`, so that Ctrl-C and the exit code are its own."""
        command = [str(self.python), "-P", "-m", module, *arguments]
        if os.name != "nt":
            os.execve(self.python, command, self.variables())
        # Windows cannot replace a process. The console sends Ctrl-C to both, and this one must outlast it.
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call(command, env=self.variables())


def _is_taken(lock: sqlite3.Connection) -> bool:
    try:
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:  # Any other error means a file system with no locks.
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False
