"""Kept numbers and dates come out in the one form that filters compare."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_catalogue import field_of, joined, of_files

from medalike.errors import TableError


def kept(folder, cells, heading="value", delimiter="\t"):
    names = [f"{row}.png" for row in range(len(cells))]
    rows = [("path", heading), *zip(names, cells, strict=True)]
    text = "\n".join(map(delimiter.join, rows))
    return list(field_of(joined(folder, text, of_files(folder, *names), keep=[heading]), heading).values())


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["70,5", "1,250", "-3", ">90"], ["70.5", "1.250", "-3", ">90"]),
        (["1.250", "2.000,5"], ["1250", "2000.5"]),
        (["1,250", "2,000.5"], ["1250", "2000.5"]),
        (["1 250,5", "\N{MINUS SIGN}2"], ["1250.5", "-2"]),
        (["1,5", "2.5"], ["1.5", "2.5"]),
        (["13/02/2024", "01/02/2024", "soon"], ["2024-02-13", "2024-02-01", "soon"]),
        (["2/13/2024 1:05 PM", "1/2/2024 12:00 AM"], ["2024-02-13T13:05:00", "2024-01-02"]),
        (["01.02.2024", "2024/2/3"], ["2024-02-01", "2024-02-03"]),
        (["5 Mar 2024", "March 6th, 2024", "07-SEPT-2024"], ["2024-03-05", "2024-03-06", "2024-09-07"]),
    ],
)
def test_a_column_is_read_in_its_own_notation(tmp_path, cells, expected):
    assert kept(tmp_path, cells) == expected


@pytest.mark.parametrize(
    "cells",
    [["007", "1.234"], ["1,2", "1,2,3"], ["1.2.10", "3.1.4"], ["1.2.840.10008"], ["20240131"], ["10 20 30"]],
)
def test_codes_and_lists_stay_as_typed(tmp_path, cells):
    assert kept(tmp_path, cells) == cells


def test_a_dicom_date_is_known_by_its_heading(tmp_path):
    assert kept(tmp_path, ["20240131"], "study_date") == ["2024-01-31"]


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        (["7", "1,250"], {}, "line 3.*decimals or thousands"),
        (["1.250"], {"delimiter": ";"}, "decimals or thousands"),
        (["01/01/2024", "01/02/2024"], {}, "line 3.*day or month first"),
        (["13/02/2024", "02/13/2024"], {}, "mixes.*line 3"),
        (["13/02/24"], {}, "no century"),
        (["45366"], {"heading": "study_date"}, "day number"),
    ],
)
def test_an_ambiguous_column_is_refused(tmp_path, cells, options, cause):
    with pytest.raises(TableError, match=cause):
        kept(tmp_path, cells, **options)


@given(
    st.lists(st.dates(date(1900, 1, 1), date(2100, 1, 1)), max_size=4),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%Y", "%A, %B %d, %Y", "%Y-%m-%d 00:00:00"]),
)
def test_dates_come_back_once_one_day_shows_the_order(tmp_path_factory, dates, form):
    dates = [*dates, date(2024, 5, 31)]
    cells = [day.strftime(form) for day in dates]
    assert kept(tmp_path_factory.mktemp("dates"), cells) == [day.isoformat() for day in dates]
