"""Corrects the kinds of an archive's images, and refits its models to them."""

from medalike.errors import QueryError
from medalike.indexing.labelling import refitting
from medalike.labels.text.findings import is_blank
from medalike.models.kinds import update_kinds
from medalike.models.resolving import MethodChoice
from medalike.queries.linking import stored_image
from medalike.store import Database, kinds
from medalike.store.cache import columns
from medalike.store.fields import KIND
from medalike.store.ingest.edits import set_values


def find(database: Database, method: MethodChoice | None) -> None:
    """Finds and stores the kinds of an archive that lacks some."""
    with refitting(database, method):
        update_kinds(database)


def set_kind(
    database: Database, public_id: str, kind: str | None, origin: str, method: MethodChoice | None
) -> None:
    """Sets the kind of an image's series or, with None, takes back a correction."""
    with refitting(database, method):
        image, values = stored_image(database, public_id), []
        if kind is not None:
            name = kinds.checked_name(kind, columns.field_column(database, KIND).categories)
            values = [kinds.value_shown_as(database, name)]
            if is_blank(values[0]):
                raise QueryError(f"'{name}' stands for a missing value, so it is not stored; name a kind.")
        set_values(database, image, KIND, values, origin, of_series=True)


def rename_kind(database: Database, old: str, new: str, method: MethodChoice | None) -> None:
    """Renames a kind, which merges it with any that has the new name."""
    with refitting(database, method):
        images, codes, names = columns.field_column(database, KIND)
        if (old := kinds.checked_name(old, names)) not in names:
            raise QueryError(f"There is no kind '{old}'; 'medalike kinds' lists them.")
        state = kinds.state(database)
        was_current = state.revision == database.revision
        kinds.rename(database, old, kinds.checked_name(new, set(names) - {old}))
        database.record_changes(images[codes == names.index(old)].tolist(), [KIND])
        if was_current:
            kinds.mark_current(database, state.changed)
