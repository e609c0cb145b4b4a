"""Words: what a case's history adds to its image, once the words that give the answer away are gone."""

import re

import numpy as np
from asking_archives import precision

MEDPIX = "ct-mr-medpix"
CLASS_WORDS = (
    "ct cts computed tomography mr mri magnetic resonance head abdomen abdominal chest spine spinal msk "
    "musculoskeletal genitourinary gu"
)
STEM = 5
SHORTEST = 3


def masked(row):
    """The history, less each word that begins as one of the case's diagnosis, category or location does."""
    answers = words(f"{CLASS_WORDS} {row['diagnosis']} {row['category']} {row['location']}")
    stems = {word[:STEM] for word in answers} | {word + "s" for word in answers if len(word) >= SHORTEST}
    return " ".join(word for word in words(row["history"]) if word[:STEM] not in stems)


def words(text):
    return re.findall(r"[^\W_]+", text.casefold())


def measure(bench, report):
    stored, queries = bench.stored(MEDPIX), bench.queries(MEDPIX, masked)
    with bench.archive(MEDPIX) as archive:
        archive.label(bench.table(stored, notes=masked))  # no labels, since they are searched too
        hits = {"image": [], "history": [], "image and history": []}
        for row in queries:
            hits["image"].append(archive.search(row["path"]).hits)
            hits["history"].append(archive.search(text=masked(row), patient=f"patient {row['group']}").hits)
            hits["image and history"].append(archive.search(row["path"], text=masked(row)).hits)
    for column, title in ("label", "modality and region"), ("category", "kind of disease"):
        truth = {str(row["path"]): row[column] for row in stored}
        for asked, found in hits.items():
            scores = [precision(each, truth, row[column]) for row, each in zip(queries, found, strict=True)]
            report.line(f"P@10 for {title}, {len(queries)} queries: {asked}", np.mean(scores), "%")
