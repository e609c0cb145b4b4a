import re
import runpy
from pathlib import Path

import cli_reference
import pytest
from archives import write_table
from dicom_files import phantom, write_dicom

from medalike import Archive

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_command_reference_is_current():
    assert cli_reference.PAGE.read_text(encoding="utf-8") == cli_reference.page(), cli_reference.__doc__


def test_the_python_page_names_every_public_method():
    page = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    assert [name for name in vars(Archive) if not name.startswith("_") and f"`{name}(" not in page] == []


def test_the_python_pages_first_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(["scans/a.dcm", "scans/b.dcm", "query.dcm"]):
        write_dicom(tmp_path / name, phantom(number), Modality="CT" if number == 1 else "MR")
    write_table(
        tmp_path / "diagnoses.csv", ("path", "label"), ("scans/a.dcm", "cyst"), ("scans/b.dcm", "mass")
    )
    page = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    (tmp_path / "example.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    answer = runpy.run_path("example.py")["answer"]
    assert [hit.labels for hit in answer.hits] == [["cyst"]]
    assert "mass" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
