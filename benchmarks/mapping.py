"""How well the map keeps neighbours, and how quickly the page draws a large one.

    uv run python benchmarks/mapping.py --work DIR neighbours
    uv run python benchmarks/mapping.py --work DIR page [--images 100000]

`neighbours` maps one archive of the ten sets. It scores the landmarks and the images that were placed among
them apart, and then again with so few landmarks as a large archive has for each image. `page` fills an
archive from those images (see large_archive.py), and gives the CPU time of Chromium's main thread for it, and
for its points repeated ten times.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import large_archive
import numpy as np
from diagnosis_sets import DATA, NAMES, rows_of
from playwright.sync_api import expect, sync_playwright
from scipy.spatial import KDTree
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

from medalike import Archive, TableOptions
from medalike.arrays import l2_normalise, sample
from medalike.maps import layout
from medalike.maps.saved import current_layout
from medalike.models.fitted import FitCache
from medalike.models.resolving import resolve_method
from medalike.records import ignore_progress
from medalike.store import Database
from medalike.store.cache.columns import field_column
from medalike.web.mapping import packed

K = 10
SCORED = 1500
FRAMES = 30
PAN = """async (frames) => {
    for (let frame = 0; frame < frames; frame++) {
        const key = frame % 2 ? "ArrowLeft" : "ArrowRight";
        document.querySelector(".plot [tabindex]").dispatchEvent(new KeyboardEvent("keydown", { key }));
        await new Promise(requestAnimationFrame);
    }
}"""


def mixed(work):
    """Returns the folder of an archive of the ten sets, and makes it if it is missing."""
    if not (folder := work / "mixed").exists():
        rows = [
            (r["path"], r["label"], f"{name}-{r['group']}", name) for name in NAMES for r in rows_of(name)
        ]
        with (table := work / "mixed.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("path", "label", "patient_id", "source"), *rows])
        with Archive.open(folder, create=True) as archive:
            folders = [DATA / name / "images" for name in NAMES]
            archive.index(*folders, labels=table, table=TableOptions(keep=["source"]))
    return folder


def neighbours(options):
    database = Database(mixed(options.work), create=False)
    with database.reading():
        resolved, fits = resolve_method(database, None, None), FitCache(database)
        fitted = fits.get(resolved)
        features, groups = l2_normalise(fitted.retriever.features[...]), fitted.snapshot.groups
        sources, labels = (_codes(database, field, fitted.images) for field in ("source", "label"))
        kept = current_layout(database, resolved, fits, ignore_progress, anew=False)
    with patch.object(layout, "MAX_LANDMARKS", len(features) // 20):
        is_sparse = layout.choose_landmarks(fitted.snapshot.kinds)
    sparse = np.zeros_like(kept.points)
    sparse[is_sparse] = layout.lay_out(features[is_sparse])
    sparse[~is_sparse] = layout.Placer(features[is_sparse], sparse[is_sparse]).place(features[~is_sparse])
    everything = np.ones(len(features), bool)
    print(f"{len(features):,} images\n{'':32}trustworthiness  same set  same label")
    for name, points, among in [
        ("features", features, everything),
        ("map", kept.points, everything),
        ("  its landmarks", kept.points, kept.is_landmark),
        ("  the others", kept.points, ~kept.is_landmark),
        ("map with 1 landmark in 20", sparse, everything),
        ("two principal components", PCA(2, random_state=0).fit_transform(features), everything),
    ]:
        rows = sample(np.flatnonzero(among), SCORED)
        # Neighbours are other patients', since one patient's slices would agree for that reason alone.
        is_own = groups[rows, None] == groups
        ranks = np.where(is_own, np.inf, -features[rows] @ features.T).argsort().argsort() + 1
        nearest = _nearest(points, rows, is_own)
        # Venna and Kaski's measure: how far the K nearest on the map rank beyond K by their features.
        excess = np.maximum(np.take_along_axis(ranks, nearest, axis=1) - K, 0).mean()
        trust = 1 - 2 * excess / (2 * len(features) - 3 * K - 1)
        is_same_set = sources[nearest] == sources[rows, None]
        is_same_label = is_same_set & (labels[nearest] == labels[rows, None])
        print(f"{name:32}{trust:15.3f}{is_same_set.mean():10.1%}{is_same_label.mean():12.1%}")


def _codes(database, field, images):
    column, codes = field_column(database, field), np.full(images.max() + 1, -1)
    codes[column.images] = column.codes
    return codes[images]


def _nearest(points, rows, is_own):
    if points.shape[1] > 2:
        return np.where(is_own, np.inf, -points[rows] @ points.T).argsort()[:, :K]
    found = KDTree(points).query(points[rows], K + int(is_own.sum(axis=1).max()))[1]
    others_first = np.take_along_axis(is_own, found, axis=1).argsort(kind="stable")
    return np.take_along_axis(found, others_first[:, :K], axis=1)


def large(options):
    if not (folder := options.work / f"large-{options.images}").exists():
        large_archive.fill(folder, [mixed(options.work)], options.images)
    with Archive.open(folder) as archive:
        archive.prepare(for_files=False)
    return folder


def page(options):
    with Archive.open(folder := large(options)) as archive:
        found = archive.map()
    jitter = np.random.default_rng(0).normal(0, 0.1, (10 * len(found), 2))
    columns = {name: getattr(found, name).repeat(10, axis=0) for name in ("id_numbers", "points", "codes")}
    tenfold = packed(replace(found, **columns | {"points": columns["points"] + jitter}))
    command = [sys.executable, "-m", "medalike", "serve", "-a", folder, "--port", "0", "--workers", "1"]
    with (
        subprocess.Popen([*command, "--json", "--no-browser"], stdout=subprocess.PIPE) as server,
        sync_playwright() as playwright,
    ):
        try:
            address = json.loads(server.stdout.readline())["address"]
            chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium")
            browser = playwright.chromium.launch(executable_path=chromium)
            for count in len(found), 10 * len(found):
                tab = browser.new_page(viewport={"width": 1400, "height": 900})
                if count > len(found):
                    tab.route("**/api/v1/map", lambda route: route.fulfill(body=tenfold))
                tab.goto(address)
                print(f"{count:,} points: " + ", ".join(_time_page(tab)))
                tab.screenshot(path=options.work / f"page-{count}.png")
        finally:
            server.terminate()


def _time_page(tab):
    session = tab.context.new_cdp_session(tab)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    expect.set_options(timeout=120_000)

    def milliseconds(action):
        def spent():
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

        start = spent()
        action()
        expect(tab.locator(".plot")).to_have_attribute("aria-busy", "false")
        return 1000 * (spent() - start)

    def lasso():
        tab.mouse.move(700, 500)
        tab.mouse.down()
        for angle in np.linspace(0, 2 * np.pi, 50):
            tab.mouse.move(500 + 200 * np.cos(angle), 500 + 200 * np.sin(angle))
        return milliseconds(tab.mouse.up)

    expect(tab.locator("#totals")).to_contain_text("images")
    yield f"{milliseconds(tab.get_by_role('link', name='Map').click):.0f} ms to open"
    yield f"{milliseconds(lambda: tab.evaluate(PAN, FRAMES)) / FRAMES:.0f} ms for each frame"
    tab.get_by_role("button", name="Lasso").click()
    yield f"{lasso():.0f} ms to select"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--images", type=int, default=100_000)
    parts = {part.__name__: part for part in (neighbours, page)}
    parser.add_argument("part", choices=parts)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    with threadpool_limits(1), patch.dict("os.environ", OMP_NUM_THREADS="1"):
        parts[options.part](options)
