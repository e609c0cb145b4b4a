import pytest

from medalike.errors import QueryError
from medalike.imaging import Window


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lung", (-600, 1500)),
        (" Brain ", (40, 80)),
        ("bone", (400, 1800)),
        ("soft", (40, 400)),
        ("-5, 0.5", (-5, 0.5)),
    ],
)
def test_names_and_numbers_are_read(text, expected):
    assert Window.parse(text) == Window(*expected)


@pytest.mark.parametrize("text", ["", "liver", "40", "40,400,1", "40,0", "40,-1", "nan,4", "4,inf", "a,b"])
def test_bad_text_is_told_the_choices(text):
    with pytest.raises(QueryError, match="lung, brain, bone, soft, or a centre and a width"):
        Window.parse(text)
