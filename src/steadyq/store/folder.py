"""A folder as a mapping from file names to bytes, with writes that are whole or absent."""

import os
from collections.abc import Iterator, MutableMapping
from pathlib import Path

from steadyq.errors import InputError


class Folder(MutableMapping[str, bytes]):
    def __init__(self, path: str | os.PathLike[str]):
        self.path = Path(path).expanduser()

    @classmethod
    def create(cls, path: str | os.PathLike[str]) -> "Folder":
        """A new or empty folder, so that nothing of the user's can be overwritten."""
        folder = cls(path)
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the folder {folder.path}: {error.strerror}") from None
        if any(folder):
            raise InputError(f"{folder.path} already holds files; choose a new or empty folder")
        return folder

    def __getitem__(self, name: str) -> bytes:
        try:
            return (self.path / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            raise KeyError(name) from None

    def __setitem__(self, name: str, content: bytes) -> None:
        target = self.path / name
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{target.name}.partial")
        partial.write_bytes(content)
        partial.replace(target)

    def __delitem__(self, name: str) -> None:
        (self.path / name).unlink()

    def __iter__(self) -> Iterator[str]:
        files = (path for path in self.path.rglob("[!.]*") if path.is_file())
        return (path.relative_to(self.path).as_posix() for path in files)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __str__(self) -> str:
        return str(self.path)


def new_file(path: str | os.PathLike[str]) -> Path:
    """A place where a file can be written without replacing one."""
    target = Path(path).expanduser()
    if target.exists():
        raise InputError(f"{target} already exists; choose another name")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target
