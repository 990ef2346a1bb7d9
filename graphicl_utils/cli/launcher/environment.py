"""The kit's .venv: making it, mending it, and running its Python."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from graphicl_utils.errors import GraphICLError

if TYPE_CHECKING:
    from venv import EnvBuilder

LOCK = "graphicl.lock"


class InstallError(GraphICLError):
    """The environment cannot be made or filled."""


@dataclass
class State:
    """What was asked for, and what was last installed in full."""

    version: int = 1
    folder: str = ""
    made_here: bool = False
    """False for an environment that the user made, which may hold their own packages."""
    torch: bool = True
    extras: list[str] = field(default_factory=list)
    packages: list[str] | None = None
    project: str | None = None


class Environment:
    def __init__(self, root: Path) -> None:
        self.root, self.folder = root, root / ".venv"
        self.scripts = self.folder / ("Scripts" if os.name == "nt" else "bin")
        self.python = self.scripts / ("python.exe" if os.name == "nt" else "python")
        self._state = self.folder / "graphicl.json"

    def python_version(self) -> str | None:
        """Return the version of the environment's Python, such as "3.12", or None if it does not start."""
        command = [str(self.python), "-ISc", "import sys; print(*sys.version_info[:2], sep='.')"]
        try:
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        except (OSError, subprocess.CalledProcessError):
            return None

    def is_whole(self) -> bool:
        """Say whether this is an environment with a Python that the kit can use."""
        version = self.python_version()
        recent = version is not None and tuple(map(int, version.split("."))) >= (3, 11)
        return recent and (self.folder / "pyvenv.cfg").is_file() and self.site_packages().is_dir()

    def site_packages(self) -> Path:
        if os.name == "nt":
            return self.folder / "Lib" / "site-packages"
        return self.folder / "lib" / f"python{self.python_version()}" / "site-packages"

    def state(self) -> State:
        try:
            stored = json.loads(self._state.read_text(encoding="utf-8"))
            if stored["version"] > State.version:
                raise InstallError(
                    f"{self.folder} was made by a newer kit. Delete that folder and run again."
                )
            return State(**stored)
        except (OSError, ValueError, TypeError, KeyError):
            return State()

    def remember(self, state: State) -> None:
        scratch = self._state.with_suffix(".part")
        scratch.write_text(json.dumps(asdict(state), indent=1), encoding="utf-8")
        scratch.replace(self._state)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second run.py from installing at the same time."""
        # SQLite's lock works on every system, and ends with a killed process.
        try:
            import sqlite3
        except ImportError:
            raise InstallError(
                "This Python lacks sqlite3. Install one from python.org or your system."
            ) from None

        self.folder.mkdir(exist_ok=True)
        with closing(sqlite3.connect(self.folder / LOCK, timeout=1, isolation_level=None)) as lock:
            told = False
            while True:
                try:
                    lock.execute("BEGIN EXCLUSIVE")
                    break
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                        break  # This file system has no locks.
                    if not told:
                        say("Waiting for another run.py to finish installing.")
                    told = True
            yield

    def empty(self) -> None:
        for path in self.folder.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif not path.name.startswith(LOCK):
                path.unlink()

    def create(self) -> None:
        _builder().create(self.folder)

    def mend(self) -> None:
        """Make pip present, and make it forget the packages that an interrupted run left half written."""
        for record in self.site_packages().glob("*.dist-info"):
            if not (record / "INSTALLER").exists():  # pip writes it after the package's files
                shutil.rmtree(record)
        if not any(self.site_packages().glob("pip-*.dist-info")) and not self.run(
            ["-m", "ensurepip"], quiet=True
        ):
            raise _no_venv()

    def relocate(self, old: str) -> None:
        """Point the scripts and the kit's own path at this folder, which was at `old`."""
        before = Path(old)
        stale = _first_lines(before / self.python.relative_to(self.folder))
        for script in self.scripts.iterdir():
            text = script.read_bytes() if script.is_file() and not script.is_symlink() else b""
            if found := next((lines for lines in stale if lines in text), None):
                script.write_bytes(text.replace(found, _first_lines(self.python)[0], 1))
        for paths in self.site_packages().glob("*.pth"):
            if paths.read_bytes().strip() == os.fsencode(before.parent):
                paths.write_bytes(os.fsencode(self.root))
        for script in self.scripts.glob("[aA]ctivate*"):
            script.unlink()
        builder = _builder()
        builder.setup_scripts(builder.ensure_directories(str(self.folder)))

    def variables(self) -> dict[str, str]:
        """Return the variables of a shell in which this environment is active, and no other."""
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
        variables |= {"VIRTUAL_ENV": str(self.folder), "PIP_USER": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        # A kernel called python3 in the user's own Jupyter folders must not win over this one.
        for name, first in (("PATH", self.scripts), ("JUPYTER_PATH", self.folder / "share" / "jupyter")):
            variables[name] = os.pathsep.join(filter(None, [str(first), os.environ.get(name)]))
        return variables

    def run(self, arguments: Sequence[str], quiet: bool = False) -> bool:
        """Run a step of the installation and say whether it worked. Its output stays off standard output."""
        variables = self.variables()
        variables.pop("PYTHONPATH", None)  # pip would take the packages there for installed
        output = subprocess.DEVNULL if quiet else sys.stderr
        command = [str(self.python), *arguments]
        return subprocess.call(command, cwd=self.root, env=variables, stdout=output, stderr=output) == 0

    def hand_over(self, module: str, arguments: Sequence[str]) -> int:
        """Become `python -m module`, so that Ctrl-C and the exit code are its own."""
        command = [str(self.python), "-P", "-m", module, *arguments]
        sys.stdout.flush()
        if os.name != "nt":
            os.execve(self.python, command, self.variables())
        # Windows cannot replace a process. The console sends Ctrl-C to both, and this one must outlast it.
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call(command, env=self.variables())


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _first_lines(python: Path) -> list[bytes]:
    """Return the ways in which a script from pip may name its Python. The first suits any path."""
    if os.name == "nt":
        return [os.fsencode(start) for start in (f'#!"{python}"', f"#!{python}")]
    spellings = (shlex.quote(str(python)), f'"{python}"', python)
    by_shell = [f"#!/bin/sh\n'''exec' {path} \"$0\" \"$@\"\n' '''\n" for path in spellings]
    return [os.fsencode(start) for start in (*by_shell, f"#!{python}\n")]


def _builder() -> EnvBuilder:
    try:
        from venv import EnvBuilder
    except ImportError:
        raise _no_venv() from None
    return EnvBuilder(symlinks=os.name != "nt", prompt="graphicl")


def _no_venv() -> InstallError:
    return InstallError(
        "This Python cannot make an environment: its venv or ensurepip module is missing or failed.\n"
        f"On Debian or Ubuntu run: sudo apt install python{sysconfig.get_python_version()}-venv"
    )
