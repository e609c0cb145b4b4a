import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from archives import CANARIES, COMMAND, ENVIRONMENT, TINY, write_png, write_table
from dicom_files import write_ct
from PIL import Image

from medalike import Archive


def test_search_prints_one_json_line_for_each_query(medalike, clinic):
    query = clinic.images / "p0-0.dcm"
    result = medalike("search", query, "absent.png", "-a", clinic.folder, "--json", "-k", 3)
    answer, failure = map(json.loads, result.out.splitlines())
    assert result.code == 1
    assert failure.keys() == {"query", "error"}
    assert answer["query"] == str(query)
    assert answer["familiar"] in (True, None)
    assert [hit.keys() >= {"id", "path", "frame", "score", "labels", "box"} for hit in answer["hits"]] == [
        True
    ] * 3
    assert {each["label"]: each["patients"] for each in answer["differential"]} == {"cyst": 5, "mass": 6}
    listed = sum(each["probability"] for each in answer["differential"])
    assert listed + answer["none_of_these"] == pytest.approx(1, abs=1e-4)


def test_status_finds_the_archive_in_the_environment(medalike, clinic, monkeypatch):
    monkeypatch.setenv("MEDALIKE_ARCHIVE", str(clinic.folder))
    status = json.loads(medalike("status", "--json").out)
    assert [status[key] for key in ("images", "patients", "labelled", "skipped")] == [26, 13, 24, 1]
    assert "Images: 26" in medalike("status").out
    assert "readme.txt: This is not a DICOM" in medalike("status", "--skipped").out


def test_status_shortens_a_long_list_of_sources_but_shows_those_out_of_reach(medalike, tmp_path):
    files = [write_png(tmp_path / f"{number:02}.png", number) for number in range(15)]
    medalike("index", *files, "--method", TINY)
    files[-1].unlink()
    lines = [line for line in medalike("status").out.splitlines() if "ource" in line.partition(":")[0]]
    assert (len(lines), lines[0]) == (13, f"Source: {files[-1]} (out of reach)")
    assert lines[-1].startswith("More sources: 3, with 0 out of reach")


@pytest.mark.parametrize("arguments", [["search"], ["search", "q", "-k", "0"], ["index", "--nope"], ["nope"]])
def test_bad_usage_exits_with_2(medalike, arguments):
    result = medalike(*arguments)
    assert (result.code, result.out) == (2, "")


@pytest.mark.parametrize(
    "arguments",
    [
        "status",
        "search images/a.png",
        "label bad.csv",
        "index",
        "index absent",
        "index images --method encodr",
        "index images --method dst-gpk:nope=1",
        "index images --encoder absent",
        "index images --labels absent.csv",
        "index images --labels bad.csv",
        "index images --labels bad.csv --labels-from-folders",
        "index images --keep age",
        "index images --method dst-gpk -a bad.csv",
        "render absent.dcm -o out.png",
        "render images/a.png -o out.png --frame 1",
        "render images/a.png -o out.png --window nope",
        "render images/a.png -o out.jpg",
        "render images/a.png -o absent/out.png",
        "demo -a images",
    ],
)
def test_a_failure_is_one_line_and_leaves_nothing_behind(medalike, tmp_path, arguments):
    write_png(tmp_path / "images" / "a.png")
    write_table(tmp_path / "bad.csv", ("this", "that"), (1, 2))
    before = sorted(tmp_path.rglob("*"))
    result = medalike(*arguments.split())
    assert (result.code, result.out, len(result.err.splitlines())) == (1, "", 1)
    assert sorted(tmp_path.rglob("*")) == before


def test_markup_and_control_characters_stay_text(medalike, tmp_path):
    text = "[red]x[/b] :smile: \x1b[2J\x07"
    write_png(tmp_path / "in" / "[bold]two  spaces\x1b.png")
    (tmp_path / "in" / "\x1b[2J.txt").write_text("No image.")
    write_table(tmp_path / "t.csv", ("path", "label", "notes"), ("[bold]two  spaces\x1b.png", text, text))
    query = write_png(tmp_path / "[i]\x1b.png", 1)
    results = [
        medalike("index", "in", "--labels", "t.csv", "--method", TINY),
        medalike("search", query, "--method", TINY, "-o", "sheet.png"),
        medalike("status"),
        medalike("status", "--skipped"),
    ]
    assert [result.code for result in results] == [0] * 4
    assert not {"\x1b", "\x07"} & set("".join(result.out + result.err for result in results))
    assert "[bold]two  spaces?.png" in results[1].out
    assert all("[red]x[/b] :smile:" in result.out for result in results[1:3])


def test_identifiers_reach_no_file_or_message(medalike, clinic, clinic_copy, tmp_path):
    name, patient, accession = CANARIES.values()
    canary, sheet = clinic.images / "canary.dcm", clinic_copy / "sheet.png"
    (tmp_path / "cut.dcm").write_bytes(canary.read_bytes()[:-999])
    rows = [(accession, patient, name, "cyst"), (accession + "0", patient + "0", name, "mass")]
    table = write_table(tmp_path / "t.csv", ("accession", "patient_id", "patient_name", "label"), *rows)
    results = [
        medalike(*arguments, "-a", clinic_copy)
        for arguments in [
            ("index", "cut.dcm"),
            ("label", table, "--key", "accession"),
            ("label", table, "--key", "patient", "--json"),
            ("search", canary, "--same-patient", "--json", "-o", sheet),
            ("search", canary, "--patient", patient),
            ("status", "--skipped", "--json"),
        ]
    ]
    assert [result.code for result in results] == [0] * 6
    assert json.loads(results[3].out)["hits"][0]["labels"] == ["cyst"]
    assert not any("CANARY" in result.out + result.err for result in results)
    assert not [path for path in clinic_copy.rglob("*.*") if b"CANARY" in path.read_bytes()]


def test_outputs_replace_their_own_kind_but_never_a_users_image(medalike, clinic, tmp_path):
    mine = write_png(tmp_path / "mine.png")
    before = mine.read_bytes()
    (tmp_path / "link.png").symlink_to(mine)
    for command in ("render", clinic.stranger), ("search", clinic.stranger, "-a", clinic.folder):
        assert [medalike(*command, "-o", name).code for name in ("mine.png", "link.png")] == [1, 1]
        assert [medalike(*command, "-o", "out.png").code for _ in range(2)] == [0, 0]
    assert medalike("render", "out.png", "-o", "out.png").code == 1
    assert mine.read_bytes() == before


def test_render_uses_the_files_window_or_the_one_asked_for(medalike, tmp_path):
    write_ct(tmp_path / "ct.dcm", np.tile([-160, 40, 240], (2, 1)), WindowCenter=40, WindowWidth=400)
    for options, greys in ([], [0, 128, 255]), (["--window", "240,400"], [0, 0, 128]):
        assert medalike("render", "ct.dcm", "-o", "out.png", *options).code == 0
        np.testing.assert_allclose(np.asarray(Image.open(tmp_path / "out.png")), [greys] * 2, atol=1)


def test_the_contact_sheet_shows_the_query_and_then_its_hit(medalike, clinic, tmp_path):
    photo = clinic.images / "photo.png"
    medalike("search", photo, "-a", clinic.folder, "--same-patient", "-k", 1, "-o", "sheet.png")
    sheet = np.asarray(Image.open(tmp_path / "sheet.png").convert("L"), float)
    expected = np.asarray(Image.open(photo).resize((224, 224)))
    for left in 14, 252:
        tiles = (sheet[top : top + 224, left : left + 224] for top in range(len(sheet) - 224))
        assert min(np.abs(tile - expected).mean() for tile in tiles) < 2


def test_the_demo_has_its_own_archive_and_suggests_commands_that_work(medalike, tmp_path, monkeypatch):
    monkeypatch.setenv("MEDALIKE_ARCHIVE", str(tmp_path / "mine"))
    first, again = medalike("demo"), medalike("demo")
    assert (first.code, first.out) == (0, again.out)
    assert [path.name for path in tmp_path.iterdir()] == ["medalike-demo"]
    lines = first.out.splitlines()
    assert "haemorrhage" in next(line for line in lines if line.startswith("1 "))
    suggested = [
        shlex.split(line)[1:]
        for line in lines
        if line.startswith(("  medalike search", "  medalike suggest", "  medalike render"))
        and "YOUR" not in line
    ]
    results = [medalike(*arguments) for arguments in suggested]
    assert [each.code for each in results] == [0, 0, 0, 0]
    assert "probe-us.dcm" in results[0].out
    assert "haemorrhage" in results[1].out
    with Archive.open("medalike-demo") as archive:
        cases = [entry.case for entry in archive.cohort(by="series", limit=100).entries]
        for case, answer in zip(cases, archive.search_many([case.id for case in cases], k=1), strict=True):
            diagnosis = [each.label for each in answer.differential[:1]]
            assert bool(diagnosis) == ("phantom" in case.path) or case.path.endswith(".png")
            assert (case.labels in (diagnosis, [])) != ("wrong on purpose" in case.notes)
        found = archive.audit()
    assert [Path(each.image.paths[0]).name for each in found.doubts] == ["phantom-43.dcm"]
    assert sorted(each.tie for each in found.duplicates) == ["identical files", "near-duplicates"]
    assert found.conflicts == []


def test_indexing_and_searching_open_no_connection(clinic, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        f"""import os, sys
def note(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        open({str(tmp_path / "connected")!r}, "w").close()
        raise OSError("no network")
    if event == "import" and arguments[0] == "onnxruntime":
        with open({str(tmp_path / "telemetry")!r}, "a") as file:
            print(os.getpid(), os.environ.get("ORT_DISABLE_TELEMETRY"), file=file)
sys.addaudithook(note)
"""
    )
    environment = ENVIRONMENT | {"PYTHONPATH": str(tmp_path), "ORT_DISABLE_TELEMETRY": ""}
    for arguments in ("index", clinic.stranger), ("search", clinic.images / "photo.png"):
        subprocess.run([*COMMAND, *arguments], cwd=tmp_path, env=environment, check=True)
    assert not (tmp_path / "connected").exists()
    disabled = dict(line.split(" ") for line in (tmp_path / "telemetry").read_text().splitlines())
    assert list(disabled.values()) == ["1"] * 3  # the indexer, its worker and the search


@pytest.mark.parametrize("command", ["status", "list", "search"])
def test_a_command_loads_only_what_it_needs(clinic, command):
    query = [next(clinic.images.glob("*.dcm"))] * (command == "search")
    result = subprocess.run(
        [*COMMAND, command, *query, "-a", clinic.folder],
        env=ENVIRONMENT | {"PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.split()[-1] for line in result.stderr.splitlines()}
    assert ("medalike.search" in loaded) == (command == "search")
    assert not loaded & {"medalike.labels", "medalike.nlp", "rich.progress", "scipy", "sklearn"}


def test_help_loads_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "medalike", "--help"], capture_output=True, text=True
    )
    assert "search" in result.stdout
    assert "typer" in result.stderr
    assert "numpy" not in result.stderr
