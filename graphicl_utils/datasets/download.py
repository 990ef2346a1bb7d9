"""Find a publisher's file on this computer, or fetch it whole from a mirror or the publisher."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path
from urllib.parse import quote, urlsplit

from graphicl_utils.errors import DataError
from graphicl_utils.files import atomic, home

from .publishers.raw import impostor
from .spec import Dataset, File

TIMEOUT = (5, 60)
"""Seconds to wait for a connection, and for the next bytes."""


class UnusableError(DataError):
    """One source of a dataset cannot be had or read, though another might."""


class Fetcher:
    """Gets one dataset's files. With GRAPHICL_MIRROR set, it never calls a publisher."""

    def __init__(self, dataset: Dataset, verify: bool = True) -> None:
        self.verify = verify
        self.folder = home() / "downloads" / dataset.name
        self.mirror = os.environ.get("GRAPHICL_MIRROR", "").strip()
        self.remote = self.mirror.lower().startswith(("http://", "https://"))
        self.subfolders = [dataset.name, *filter(None, [dataset.alias])]
        self.places = [self.folder]
        if self.mirror and not self.remote:
            self.places += [Path(self.mirror).expanduser().absolute() / name for name in self.subfolders]
        self.unreachable: set[str] = set()

    def copies(self, file: File) -> list[Path]:
        """Return the local copies of a file, sound or not."""
        paths = (place / name for place in self.places for name in (file.name, *file.others))
        return [path for path in paths if os.path.exists(path)]  # noqa: PTH110 (Path.exists raises if forbidden)

    def pinned(self, file: File, path: Path) -> bool:
        """Say whether a checksum vouches for the copy that `get` returned."""
        return self.verify and file.sha256 is not None and path.is_file()

    def get(self, file: File) -> Path:
        """Return a sound copy of a file, downloading one if there is none."""
        problems = []
        for path in self.copies(file):
            if not (fault := self._fault(file, path)):
                return path
            problems.append(f"{path} {fault}{self.set_aside(path)}")
        for url in self._addresses(file):
            try:
                return self._download(file, url)
            except UnusableError as error:
                problems.append(f"{public(url)} {error}")
        raise UnusableError("; ".join(problems) or f"{file.name} is not in the mirror {self.places[1]}")

    def set_aside(self, path: Path) -> str:
        """Rename a bad download, so that the next attempt fetches it afresh. Mirrors are never changed."""
        if not (path.is_file() and path.is_relative_to(self.folder)):
            return ""
        try:
            return f" (renamed to {path.replace(path.with_name(f'{path.name}.rejected')).name})"
        except OSError:
            return " (delete it)"

    def _addresses(self, file: File) -> list[str]:
        if self.remote:
            return [f"{self.mirror.rstrip('/')}/{name}/{quote(file.name)}" for name in self.subfolders]
        return [] if self.mirror else list(file.urls)

    def _fault(self, file: File, path: Path) -> str | None:
        if path.is_dir():
            return None
        try:
            with path.open("rb") as stream:
                start = stream.read(1024)
                if kind := impostor(start) if start else "empty":
                    return f"is {kind}"
                stream.seek(0)
                if (
                    self.pinned(file, path)
                    and hashlib.file_digest(stream, "sha256").hexdigest() != file.sha256
                ):
                    return "has the wrong checksum"
        except OSError as error:
            return f"cannot be opened: {error.strerror}"
        return None

    def _download(self, file: File, url: str) -> Path:
        import requests
        import urllib3
        from tqdm.auto import tqdm

        host = urlsplit(url).netloc
        if host in self.unreachable:
            raise UnusableError("cannot be reached")
        # Some servers label a .gz file as compressed in transit; unpacking it would change its checksum.
        packed = file.name.endswith(".gz")
        headers = {"Accept-Encoding": "identity"} if packed else {}
        with atomic(self.folder / file.name) as scratch:
            try:
                with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
                    if response.status_code != 200:
                        raise UnusableError(f"answered {response.status_code} {response.reason}")
                    size = response.headers.get("Content-Length", "")
                    bar = tqdm(
                        desc=file.name,
                        total=int(size) if size.isdecimal() else None,
                        unit="B",
                        unit_scale=True,
                    )
                    with bar, scratch.open("wb") as stream:
                        for chunk in response.raw.stream(1 << 16, decode_content=not packed):
                            stream.write(chunk)
                            bar.update(response.raw.tell() - bar.n if bar.total else len(chunk))
            except requests.RequestException as error:
                self.unreachable.add(host)
                raise UnusableError(f"cannot be reached ({type(error).__name__})") from None
            except urllib3.exceptions.HTTPError:
                raise UnusableError("broke off before the end") from None
            if fault := self._fault(file, scratch):
                raise UnusableError(fault)
        return self.folder / file.name


def public(url: str) -> str:
    """Return an address without any user name and password."""
    return re.sub(r"(?<=//)[^/]*@", "", url)
