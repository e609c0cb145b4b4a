"""Runs the code and the commands of docs/extending.md."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))


def save_disc(path, radius):
    y, x = np.ogrid[-32:32, -32:32]
    Image.fromarray(np.where(np.hypot(x, y) < radius, 220, 30).astype(np.uint8)).save(path)


def install(site):
    """What pip leaves for a package with the page's entry point."""
    [(group, entries)] = tomllib.loads(BLOCKS["toml"])["project"]["entry-points"].items()
    record = site / "rings-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: rings\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(f"[{group}]\nrings = {entries['rings']}\n")
    (site / "rings.py").write_text(BLOCKS["python"])


def test_the_example_is_under_thirty_lines():
    assert len(BLOCKS["python"].splitlines()) < 30


@pytest.mark.parametrize("name", ["rings:build", "rings"])
def test_the_example_indexes_searches_and_explains(tmp_path, name):
    def run(command, *more):
        # -P keeps the working directory off the path, as it is for the installed command.
        words = [sys.executable, "-P", "-m", *shlex.split(command.replace("rings:build", name)), *more]
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "MEDALIKE_ARCHIVE": "archive"}
        return subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)

    if name == "rings":
        install(tmp_path / "site")
    else:
        (tmp_path / "rings.py").write_text(BLOCKS["python"])
    (tmp_path / "scans").mkdir()
    for radius in (6, 12, 18, 24, 30):
        save_disc(tmp_path / "scans" / f"{radius}.png", radius)
    save_disc(tmp_path / "query.png", 18.5)

    index, search, explain = BLOCKS["sh"].splitlines()
    done = [run(index), run(search, "--json"), run(explain)]
    assert [each.returncode for each in done] == [0, 0, 0], [each.stderr for each in done]
    assert Path(json.loads(done[1].stdout)["hits"][0]["path"]).name == "18.png"
    with Image.open(tmp_path / "rings.png") as figure:
        assert figure.width > 2 * figure.height

    unasked = run("medalike search query.png")
    assert unasked.returncode == 1
    assert "name it with --method" in unasked.stderr
