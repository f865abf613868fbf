"""A name's versions, on the same storage as everything else.

<storage>/models/<name>/
    v1/  v2/  ...        bundles, never changed
    promoted.json        which of them the name stands for
    .successions/        for each promotion that a comparison overturned, the one that followed
    trained-on/          see `exposure.py`
"""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from typing import Self

from pydantic import BaseModel, ValidationError
from upath import UPath

from lipray.bundles.bundle import MANIFEST, Bundle, Manifest, read_manifest
from lipray.errors import LiprayError
from lipray.storage import Location, files_under, locate, publish, read_current

POINTER = "promoted.json"


def resolve(model: Location) -> UPath:
    """The folder of the bundle that MODEL means."""
    folder = locate(model)
    return folder / (Registry(folder).promoted() or "")


class Promotion(BaseModel):
    version: str
    at: datetime | None = None
    """It tells a return to a version from that version's earlier time."""

    @classmethod
    def now(cls, version: str) -> Self:
        return cls(version=version, at=datetime.now(UTC))

    def dump(self) -> bytes:
        return self.model_dump_json().encode()


@dataclass(frozen=True)
class Registry:
    folder: UPath

    @classmethod
    def of(cls, storage: Location, name: str) -> Self:
        return cls(locate(storage) / "models" / name)

    def names(self) -> list[str]:
        """Oldest first, damaged or not."""
        bundles = [path.parent for path in files_under(self.folder) if path.name == MANIFEST]
        names = [bundle.name for bundle in bundles if len(bundle.parts) == len(self.folder.parts) + 1]
        return sorted(filter(re.compile(r"v[1-9]\d*").fullmatch, names), key=lambda name: int(name[1:]))

    def require_names(self) -> list[str]:
        if not (names := self.names()):
            raise LiprayError(f"there are no versions in {self.folder}; give STORAGE/models/NAME")
        return names

    def versions(self) -> dict[str, Manifest]:
        """Oldest first. One that cannot be read is left out, so that it does not block the others."""
        versions = {}
        for name in self.names():
            with suppress(LiprayError):
                versions[name] = read_manifest(self.folder / name)
        return versions

    def promotion(self) -> Promotion | None:
        try:
            return Promotion.model_validate_json(read_current(self.folder / POINTER))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValidationError as error:
            raise LiprayError(
                f"{self.folder / POINTER} is damaged; write it anew with `lipray models promote`"
            ) from error

    def promoted(self) -> str | None:
        promotion = self.promotion()
        return promotion.version if promotion else None

    def find(self, key: str) -> str | None:
        """An undamaged version that was made in just this way, if there is one."""
        for version, about in self.versions().items():
            if about.lineage and about.lineage.key == key:
                with suppress(LiprayError):
                    Bundle.read(self.folder / version)
                    return version
        return None

    def add(self, bundle: Bundle) -> str:
        """Store a new version, under a number that no other writer can also take."""
        for number in count(max((int(name[1:]) for name in self.names()), default=0) + 1):
            with suppress(FileExistsError):
                publish(self.folder / f"v{number}" / ".claimed", b"", replace=False)
                break
        bundle.write(self.folder / f"v{number}")
        return f"v{number}"

    def promote_if_first(self, version: str) -> None:
        """Later versions wait for `promote`, so that an experiment cannot change what is served."""
        if version == self.names()[0]:
            with suppress(FileExistsError):
                publish(self.folder / POINTER, Promotion.now(version).dump(), replace=False)

    def promote(self, version: str) -> None:
        self._check(version)
        publish(self.folder / POINTER, Promotion.now(version).dump())

    def succeed(self, beaten: Promotion, version: str) -> bool:
        """Promote a version in place of the one that it was compared with, unless another got there first."""
        self._check(version)
        with suppress(FileExistsError):
            publish(self._successor(beaten), Promotion.now(version).dump(), replace=False)
        # The losers do this too, in case the winner has died; and to the end, in case their write came late.
        while (holder := self.promotion()) and self._successor(holder).exists():
            publish(self.folder / POINTER, self._successor(holder).read_bytes())
        return self.promoted() == version

    def _successor(self, promotion: Promotion) -> UPath:
        return self.folder / ".successions" / hashlib.sha256(promotion.dump()).hexdigest()[:16]

    def _check(self, version: str) -> None:
        if version not in (names := self.require_names()):
            raise LiprayError(f"{self.folder} has no version {version}; it has {', '.join(names)}")
        Bundle.read(self.folder / version)  # a damaged bundle must not become the one that is served
