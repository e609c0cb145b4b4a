"""A catalogue held in memory, and short cuts for joining a table to it."""

from dataclasses import dataclass, field

from medalike.labels import Match, TableOptions, Target, join, read_table


@dataclass
class MemoryCatalogue:
    folders: list = field(default_factory=list)
    images: list = field(default_factory=list)
    skipped: list = field(default_factory=list)
    identifiers: dict = field(default_factory=dict)
    stored_findings: list = field(default_factory=list)
    header_ids: dict = field(default_factory=dict)

    def sources(self):
        return [str(folder) for folder in self.folders]

    def frames(self, path):
        found = {frame: row for at, frame, row in self.images if str(at) == path}
        return found or ({} if path in map(str, self.skipped) else None)

    def paths(self, start):
        paths = {str(path) for path in [*(image[0] for image in self.images), *self.skipped]}
        return [path for path in paths if path.startswith(start)]

    def located_images(self, start):
        return sorted(
            (str(path), frame, row) for path, frame, row in self.images if str(path).startswith(start)
        )

    def next_characters(self, start):
        return {path[len(start)] for path in self.paths(start) if path != start}

    def find(self, kind, text):
        return self.identifiers.get((kind, text), [])

    def has_header_id(self, path):
        return any(file.is_relative_to(path) for file in self.header_ids)

    def is_header_id(self, patient_id, path=None):
        return any(own == patient_id and at.is_relative_to(path or at) for at, own in self.header_ids.items())

    def findings(self):
        return self.stored_findings


def of_files(source, *names):
    """Each name is an image of one frame, numbered from 1."""
    return MemoryCatalogue([source], [(source / name, 0, row) for row, name in enumerate(names, 1)])


def of_identifiers(kind, level, *texts):
    """Each text names one target, numbered from 1, of a patient of its own."""
    found = {(kind, text): [Match(Target(level, row), row)] for row, text in enumerate(texts, 1)}
    return MemoryCatalogue(identifiers=found)


def joined(folder, text, catalogue, **options):
    path = folder / "table.csv"
    path.write_bytes(text.encode())
    return join(read_table(path, TableOptions(**options)), catalogue)


def values_of(labelling):
    fields = labelling.fields.items()
    return {
        (Target(labelling.level, row), name): cell for name, cells in fields for row, cell in cells.items()
    }


def patients_of(labelling):
    return {Target(labelling.level, row): set(named) for row, named in labelling.patients.items()}


def field_of(labelling, name="label"):
    return {row: "|".join(values) for row, values in labelling.fields.get(name, {}).items()}


def problems_of(labelling):
    return [(problem.line, problem.kind) for problem in labelling.report.problems]
