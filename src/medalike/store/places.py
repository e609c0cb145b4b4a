"""Paths as the archive stores them: as bytes, in which a folder's contents are one range."""

import os

from medalike.store.database import Database


def within(column: str) -> str:
    """SQL for a path being the one that the parameter ?1 gives as bytes, or lying under it."""
    folder = f"rtrim(CAST(?1 AS TEXT), '{os.sep}')"
    low, high = (f"CAST({folder} || '{end}' AS BLOB)" for end in (os.sep, chr(ord(os.sep) + 1)))
    return f"({column} = ?1 OR ({column} > {low} AND {column} < {high}))"


def holds_images(database: Database, path: str) -> bool:
    query = f"SELECT 1 FROM locations WHERE {within('path')} AND +file IS NOT NULL LIMIT 1"
    return bool(database.value(query, os.fsencode(path)))


def is_url(path: str) -> bool:
    """Files and folders are stored by their absolute paths, and what a PACS holds by its address."""
    return not os.path.isabs(path)  # noqa: PTH117
