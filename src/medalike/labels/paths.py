"""Decides which stored file or folder a path in a table means."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from medalike.labels import pathtext
from medalike.labels.catalogue import Catalogue
from medalike.labels.disk import Disk
from medalike.labels.moves import place_strays
from medalike.labels.suffixes import SuffixTree

Files = dict[str, dict[int, int]]
"""The image row of each frame of each file."""


def indexed_files(catalogue: Catalogue) -> Files:
    files: Files = {}
    for path, frame, image in catalogue.located_images():
        files.setdefault(pathtext.slashed(path), {})[frame] = image
    return files


class PathIndex:
    def __init__(self, catalogue: Catalogue, table_folder: Path, keys: Iterable[str]) -> None:
        self.files = indexed_files(catalogue)
        # A skipped file has no frames, but its row must not go to a namesake.
        for path in catalogue.skipped_paths():
            self.files.setdefault(pathtext.slashed(path), {})
        self._home = pathtext.as_folder(table_folder.resolve())
        self._sources = {pathtext.as_folder(source) for source in catalogue.sources()}
        self._disk = Disk()
        self._found = {key: self._search(pathtext.from_cell(key)) for key in set(keys) if key}
        self.contested = self._place_strays()
        """Keys from different folders of another machine that fit the same stored file."""

    def find(self, key: str) -> list[str]:
        """The stored paths that the key may mean. Several make it ambiguous; copies count as one."""
        return self._found[key] if key in self._found else self._search(pathtext.from_cell(key))

    def _search(self, path: str) -> list[str]:
        """From the surest reading to the loosest; the first that finds anything decides."""
        if pathtext.is_url(path):
            return [path] if path in self.files else []
        if pathtext.is_absolute(path):
            return self._without_copies(self._at(path))
        beside_table = pathtext.joined(self._home, path)
        if beside_table in self.files:
            return [beside_table]
        namesakes = self._tree.ending_with(re.sub(r"^(\.\./)+", "", path))
        found = self._at(beside_table) or self._in_sources(path, namesakes)
        # A file that is really there, but not indexed, must not lend its label to a namesake.
        return self._without_copies(found or ([] if self._disk.has(beside_table) else namesakes))

    def _at(self, path: str) -> list[str]:
        if path in self.files:
            return [path]
        if not (found := self._tree.ending_with(path)) and (real := self._disk.resolve(path)) != path:
            path, found = real, self._tree.ending_with(real)
        if len(found) > 1:
            return [stored for stored in found if path in pathtext.spellings(stored)] or found
        return found

    def _in_sources(self, path: str, namesakes: list[str]) -> list[str]:
        depth = path.rstrip("/").count("/") + 1
        # Namesakes lead to their sources even when those are unmounted; the disk knows about links.
        sources = self._sources.intersection(
            name.rstrip("/").rsplit("/", depth)[0] + "/" for name in namesakes
        )
        sources.update(self._sources_holding.get(path.partition("/")[0], ()))
        return list({stored for source in sources for stored in self._at(source + path)})

    def _without_copies(self, paths: list[str]) -> list[str]:
        frames = self.files.get(paths[0]) if len(paths) > 1 else None
        return [min(paths)] if frames and all(self.files.get(path) == frames for path in paths) else paths

    def _place_strays(self) -> set[str]:
        missed = ((key, pathtext.from_cell(key)) for key, found in self._found.items() if not found)
        strays = {
            key: path for key, path in missed if pathtext.is_absolute(path) and not self._disk.has(path)
        }
        if not strays:
            return set()
        taken = {found[0] for found in self._found.values() if len(found) == 1}
        placed, contested = place_strays(
            strays, self._stored, self._sources | {self._home}, taken, self._disk
        )
        for key, paths in placed.items():
            self._found[key] = self._without_copies(list(set(paths)))
        return contested

    @cached_property
    def _stored(self) -> list[str]:
        folders = set()
        for file in self.files:
            for folder in pathtext.folders_above(file):
                if folder in folders:
                    break
                folders.add(folder)
        return [*self.files, *folders]

    @cached_property
    def _tree(self) -> SuffixTree:
        return SuffixTree(self._stored)

    @cached_property
    def _sources_holding(self) -> dict[str, list[str]]:
        holders = defaultdict(list)
        for source in self._sources:
            for name in self._disk.names_in(source):
                holders[name].append(source)
        return holders
