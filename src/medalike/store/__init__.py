"""One SQLite file, which is the truth, and the search files derived from it."""

from medalike.store.database import Database

__all__ = ["Database"]
