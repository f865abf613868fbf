"""A name's versions, on the same storage as everything else.

<storage>/models/<name>/
    v1/  v2/  ...        bundles, never changed
    promoted.json        which of them the name stands for
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Self

from upath import UPath

from lipray.bundles.bundle import MANIFEST, Bundle, Manifest, read_manifest
from lipray.errors import LiprayError
from lipray.storage import Location, files_under, locate, publish

POINTER = "promoted.json"


def resolve(model: Location) -> UPath:
    """The folder of the bundle that MODEL means."""
    folder = locate(model)
    return folder / (Registry(folder).promoted() or "")


@dataclass(frozen=True)
class Registry:
    folder: UPath

    @classmethod
    def of(cls, storage: Location, name: str) -> Self:
        return cls(locate(storage) / "models" / name)

    def versions(self) -> dict[str, Manifest]:
        """Oldest first."""
        names = [path.parent.name for path in files_under(self.folder) if path.name == MANIFEST]
        numbers = sorted(int(name[1:]) for name in names if re.fullmatch(r"v[1-9]\d*", name))
        return {f"v{number}": read_manifest(self.folder / f"v{number}") for number in numbers}

    def promoted(self) -> str | None:
        try:
            return str(json.loads((self.folder / POINTER).read_bytes())["version"])
        except (FileNotFoundError, NotADirectoryError):
            return None

    def find(self, key: str) -> str | None:
        """The version that was made in just this way, if there is one."""
        made = self.versions().items()
        return next((version for version, about in made if about.lineage and about.lineage.key == key), None)

    def add(self, bundle: Bundle) -> str:
        """Store a new version, under a number that no other writer can also take."""
        for number in count(len(self.versions()) + 1):
            with suppress(FileExistsError):
                publish(self.folder / f"v{number}" / ".claimed", b"", replace=False)
                break
        bundle.write(self.folder / f"v{number}")
        return f"v{number}"

    def promote_if_first(self, version: str) -> None:
        """Later versions wait for `promote`, so that an experiment cannot change what is served."""
        with suppress(FileExistsError):
            self._point_at(version, replace=False)

    def promote(self, version: str) -> None:
        versions = self.versions()
        if version not in versions:
            raise LiprayError(
                f"{self.folder} has no version {version}; it has {', '.join(versions) or 'none'}"
            )
        Bundle.read(self.folder / version)  # a damaged bundle must not become the one that is served
        self._point_at(version, replace=True)

    def _point_at(self, version: str, replace: bool) -> None:
        publish(self.folder / POINTER, json.dumps({"version": version}).encode(), replace=replace)
