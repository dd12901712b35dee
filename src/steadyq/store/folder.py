"""A folder as a mapping from file names to bytes, with writes that are whole or absent."""

import os
import re
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from pathlib import Path

import filelock

from steadyq.errors import InputError


class Folder(MutableMapping[str, bytes]):
    def __init__(self, path: str | os.PathLike[str]):
        self.path = Path(path).expanduser().absolute()  # an environment may change the current folder
        self._as_given = os.fspath(path)

    @classmethod
    def create(cls, path: str | os.PathLike[str]) -> "Folder":
        """A new or empty folder, so that nothing of the user's can be overwritten."""
        folder = cls(path)
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
        if any(folder):
            raise InputError(f"{folder} already holds files; choose a new or empty folder")
        return folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The sole right to write. The system takes it back from a process that dies."""
        try:
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"another process is writing to {self}") from None
        with held:
            yield

    @contextmanager
    def replacing(self, name: str) -> Iterator[Path]:
        """A path to write to, which becomes the file once all of it is on the disk."""
        target = self.path / name
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{os.getpid()}.partial")
        try:
            yield draft
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def sweep(self) -> None:
        """Remove the drafts of a writer that was killed. safetensors names its own."""
        for draft in [*self.path.rglob(".*.partial"), *self.path.glob("checkpoints/*/.tmp*")]:
            draft.unlink(missing_ok=True)

    def __getitem__(self, name: str) -> bytes:
        try:
            return (self.path / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            raise KeyError(name) from None

    def __setitem__(self, name: str, content: bytes) -> None:
        with self.replacing(name) as draft:
            draft.write_bytes(content)

    def __delitem__(self, name: str) -> None:
        (self.path / name).unlink()

    def __contains__(self, name: object) -> bool:
        return (self.path / str(name)).is_file()

    def __iter__(self) -> Iterator[str]:
        files = (path for path in self.path.rglob("[!.]*") if path.is_file())
        return (path.relative_to(self.path).as_posix() for path in files)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __str__(self) -> str:
        return self._as_given


def new_file(path: str | os.PathLike[str]) -> Path:
    """A place where a file can be written without replacing one."""
    target = Path(path).expanduser()
    if target.exists():
        raise InputError(f"{target} already exists; choose another name")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def file_name(text: str) -> str:
    """A user's text with nothing left that could lead to another folder."""
    return re.sub(r"[^A-Za-z0-9+]+", "-", text)[:60]
