"""Keeps an exported table, when it is read back, from restating what came from reports.

As a table's statements, those texts and labels would stay as they are when a report is corrected.
"""

from medalike.labels import Labelling
from medalike.labels.labelling import LABEL, NOTES
from medalike.store import reports
from medalike.store.database import Database, in_list
from medalike.store.fields import fields_of, label_marks
from medalike.store.ingest.statements import in_batches


def drop_repeats(database: Database, labelling: Labelling, *, marks_derived: bool) -> None:
    """Takes the texts of report files out of the notes and, if `marks_derived`, unchanged derived labels."""
    if labelling.level == "image" and database.value("SELECT 1 FROM reports LIMIT 1"):
        notes = labelling.fields.get(NOTES, {})
        for batch in in_batches(list(notes)):
            for image, texts in reports.texts_of(database, batch).items():
                notes[image] = tuple(filter(None, (_without(texts, each) for each in notes[image])))
    labels, level = labelling.fields.get(LABEL, {}) if marks_derived else {}, labelling.level
    for batch in in_batches(list(labels)):
        query = f"SELECT min(image), {level} FROM hierarchy WHERE {level} {in_list(batch)} GROUP BY {level}"
        targets = dict(database.execute(query, *batch))
        derived = [
            image for image, marks in label_marks(database, [*targets]).items() if marks.labels_derived
        ]
        for image, fields in fields_of(database, derived, with_headers=False).items():
            if set(labels[targets[image]]) == set(fields.get(LABEL, ())):
                del labels[targets[image]]


def _without(texts: list[str], notes: str) -> str:
    """An export ends the notes with the reports. A spreadsheet may have changed their line ends."""
    paragraphs = "\n\n" + "\n".join(notes.splitlines())
    own = paragraphs.removesuffix("".join(f"\n\n{text}" for text in texts))
    return notes if own == paragraphs else own.strip()
