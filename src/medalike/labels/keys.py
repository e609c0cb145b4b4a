"""Decides what a table's keys name, where the heading alone does not say.

An `image_id` may be the archive's id or a file's name, and a `study_id` a UID or a folder's name. The
archive settles it: the keys are taken as identifiers if any is a stored one, and otherwise as names. A name
can fit by chance, so it does not count where headers or folders show that the images are another patient's.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache, cached_property

from medalike.labels import marks
from medalike.labels.catalogue import Catalogue
from medalike.labels.labelling import LABEL, PATIENT
from medalike.labels.matching import find_identifier
from medalike.labels.paths.pathtext import fold_case, folders_above, is_url, slashed, spellings, split
from medalike.labels.table import LabelTable

# A shorter key, such as 1, may be the name of an unrelated file or folder by chance.
_DISTINCTIVE_LENGTH = 5
_FOLDER_PREFIX = re.compile(r"(s|st|std|study|se|ses|series|e|ex|exam|a|acc|accession)(_?id)?[-_ ]?(?=\d)")
_PATIENT_PREFIX = re.compile(r"^((p|pt|pat|patient|sub|subj|subject|case|mrn|id)(_?id)?[-_ ]?)?0*(?=\d)")
_SEPARATOR = re.compile(r"[-_ :]")
_ENDS_WITH_WORD = re.compile(r"[^/\\]*[-_ :][^\W\d_]\w*")


def settle_keys(table: LabelTable, catalogue: Catalogue) -> LabelTable:
    """Returns the table with the keys under which the archive knows its rows, if there are such keys."""
    kind = table.key_kind
    if kind == "path":
        return _with_findings_in_keys(table, catalogue) or table
    if any(find_identifier(catalogue, kind, key) for key in dict.fromkeys(table.keys)):
        return table
    if kind == "id":
        found = _by_file_names(table, catalogue) or _with_findings_in_keys(table, catalogue)
    elif kind == "patient":
        found = _by_file_names(table, catalogue)
    else:
        found = _by_folder_names(table, catalogue)
    if found or not table.other_key:
        return found or table
    other, heading, keys = table.other_key
    columns = {name: each for name, each in table.columns.items() if (name, other) != (PATIENT, "patient")}
    if not columns:
        return table
    table = replace(table, key_kind=other, key_column=heading, keys=keys, columns=columns, other_key=None)
    return settle_keys(table, catalogue)


def _is_evidence(found: Collection[str], table: LabelTable) -> bool:
    """Returns whether the keys that were found as names are too long, or too many, to be chance."""
    if any(len(key) >= _DISTINCTIVE_LENGTH for key in found):
        return True
    is_only_key = not table.other_key and table.key_kind != "patient"
    return is_only_key and 2 * len(found) > len(set(table.keys) - {""})


def _name(path: str) -> str:
    return fold_case(split(slashed(path))[1])


def _file_names(catalogue: Catalogue, wanted: Collection[str]) -> dict[str, str]:
    """Returns those of the wanted names that a file has, with or without its extension, with its path."""
    return {name: path for path in catalogue.paths("") for name in spellings(_name(path)) if name in wanted}


def _by_file_names(table: LabelTable, catalogue: Catalogue) -> LabelTable | None:
    keys = {_name(key): key for key in table.keys if key}
    found = _file_names(catalogue, keys)
    if not _is_evidence({keys[name] for name in found}, table):
        return None
    if table.key_kind == "patient" and any(map(catalogue.has_header_id, found.values())):
        return None
    return replace(table, key_kind="path", names_files=True)


def _with_findings_in_keys(table: LabelTable, catalogue: Catalogue) -> LabelTable | None:
    """Reads a long form whose keys end with the finding, such as `scan7_subdural` with the label 1."""
    cells = [labels[0] if labels else "" for labels in table.fields.get(LABEL, [])]
    if not marks.are_marks(cells):
        return None
    if 2 * sum(bool(_ENDS_WITH_WORD.fullmatch(split(key)[1])) for key in table.keys) <= len(table.keys):
        return None

    def stems(key: str) -> Iterator[str]:
        """The whole key, and then ever shorter beginnings of it."""
        yield key
        yield from (key[: each.start()] for each in reversed([*_SEPARATOR.finditer(key, key.rfind("/") + 2)]))

    stored = _file_names(catalogue, {_name(stem) for key in table.keys for stem in stems(key)})
    shared, as_finding = cache(str), cache(lambda name: (name,) if name else ())
    keys = [shared(next((stem for stem in stems(key) if _name(stem) in stored), key)) for key in table.keys]
    findings = [as_finding(whole[len(key) + 1 :]) for whole, key in zip(table.keys, keys, strict=True)]
    has_whole_key = any(_name(key) in stored for key in table.keys)
    if has_whole_key or len(set(findings) - {()}) < 2:
        return None
    named = {names: table.as_findings(names[0]) if names else () for names in set(findings)}
    marked = marks.from_long_form(
        [named[each] for each in findings], cells, table.lines, table.columns[LABEL]
    )
    return replace(
        table,
        key_kind="path",
        keys=keys,
        names_files=True,
        fields=table.fields | {LABEL: marked.labels},
        uncertain=marked.uncertain,
        problems=marked.problems,
        has_row_per_finding=True,
    )


def _by_folder_names(table: LabelTable, catalogue: Catalogue) -> LabelTable | None:
    """Reads the keys of studies or series as the names of their folders, such as 5041 for `s5041`."""
    wanted = {fold_case(key) for key in table.keys} - {""}
    folders: dict[str, list[str]] = defaultdict(list)
    parents = {split(slashed(path))[0] for path in catalogue.paths("") if not is_url(path)}
    sources = {slashed(source).rstrip("/") + "/" for source in catalogue.sources()}
    outside = {above for source in sources for above in folders_above(source)} - sources
    for folder in {above for parent in parents for above in (parent, *folders_above(parent))} - outside:
        name = _name(folder)
        for spelling in wanted & {name, name[found.end() :] if (found := _FOLDER_PREFIX.match(name)) else ""}:
            folders[spelling].append(folder)

    keys, known, found_keys, is_confirmed = [], {}, set(), False
    owners = _FolderOwners(catalogue, set(table.patients) - {""}, outside)
    for key, patient in zip(table.keys, table.patients, strict=True):
        fitting = folders.get(fold_case(key), [])
        if patient:
            verdicts = {folder: owners.is_of(patient, folder, key) for folder in fitting}
            own = [folder for folder in fitting if verdicts[folder]]
            possible = [folder for folder in fitting if verdicts[folder] is None]
            fitting = own or (possible if len(key) >= _DISTINCTIVE_LENGTH else [])
            is_confirmed |= bool(own)
        if fitting:
            found_keys.add(key)
        keys.append(key and f"study {key} of {patient}")
        known[keys[-1]] = fitting
    if not (is_confirmed or _is_evidence(found_keys, table)):
        return None
    return replace(table, key_kind="path", keys=keys, known_paths=known)


class _FolderOwners:
    """Tells whose a study's folder is, from its files' headers, or else from the folders above it."""

    def __init__(self, catalogue: Catalogue, patients: set[str], outside: Collection[str]) -> None:
        self._catalogue, self._patients, self._outside = catalogue, patients, outside
        self._numbers = {_PATIENT_PREFIX.sub("", fold_case(patient)) for patient in patients}

    def is_of(self, patient: str, folder: str, key: str) -> bool | None:
        """Returns whether the folder that `key` names is this patient's, or None if nothing says."""
        catalogue = self._catalogue
        if self._uses_header_ids and catalogue.has_header_id(folder):
            return catalogue.is_header_id(patient, folder)
        # A folder that is named after the id in its headers is a patient's, and no study's.
        return False if catalogue.is_header_id(key, folder) else self._lies_under(patient, folder)

    @cached_property
    def _uses_header_ids(self) -> bool:
        """Headers may hold pseudonyms, which contradict no table."""
        return any(map(self._catalogue.is_header_id, self._patients))

    def _lies_under(self, patient: str, folder: str) -> bool | None:
        """Goes by the nearest patient's folder above this one, such as `p07` for the patient 7.

        Of the folders outside the sources, only the parent counts: the others say where the images are kept.
        """
        wanted = _PATIENT_PREFIX.sub("", fold_case(patient))
        for depth, above in enumerate(folders_above(folder)):
            if depth and above in self._outside:
                break
            number = _PATIENT_PREFIX.sub("", name := _name(above))
            if number == wanted:
                return True
            if number in self._numbers or (number.isdecimal() and not name.isdecimal()):
                return False
            if number.isdecimal():  # it may as well be a year
                break
        return None
