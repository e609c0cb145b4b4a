"""Races the ANN index against FAISS and USearch on the archive's own features, and times the whole answer.

All times are CPU time on one thread, with one query at a time, and with everything in the system's cache. The
whole answer is `Archive.search` with the file already read and embedded: so with its projection, its
differential, the search for its copies, and the reading of every case that it names.
"""

import json
import time
from pathlib import Path
from statistics import mean, median
from unittest.mock import patch

import numpy as np
from measuring import FailedError, run
from threadpoolctl import threadpool_limits

from medalike import Archive
from medalike.arrays import in_chunks, l2_normalise
from medalike.models.resolving import resolve_method
from medalike.queries import answers
from medalike.queries.request import Request
from medalike.search.ann import AnnComparison, fit_quantiser
from medalike.search.gallery import Subset
from medalike.search.ranking import best

PEERS = "faiss-flat", "faiss-ivf", "faiss-ivf-rabitq", "faiss-hnsw", "usearch"
FILTERS = {"no filter": None, "10%": "age<10", "0.1%": "site=7", "one data set": "source=breast-us-busi"}
K, RECALL, QUERIES, EXACT_ANSWERS = 10, 0.99, 200, 30


def measure(workload, folder, options, report):
    with Archive.open(folder) as archive, threadpool_limits(1):
        resolved = resolve_method(archive._database, None, None)
        with archive._database.reading():
            fitted = archive._fits.get(resolved)
            masks = {name: where and fitted.filter.matching(where) for name, where in FILTERS.items()}
        if not (retriever := fitted.retriever).index:
            print("neighbours: an archive of this size has no index")
            return
        files = [str(workload.query()) for _ in range(QUERIES)]
        read = {file: answers.read_query(file, Request(), resolved.method.descriptor) for file in files}
        features = [retriever.project(read[each][0].embeddings) for each in files]
        queries = l2_normalise(np.concatenate(features))
        truths = _save_for_peers(workload.scratch, retriever.features, queries, masks)
        ours = _time_index(retriever, queries, masks, truths)
        peers = dict(_time_peers(workload.scratch, options))
        _print_race(ours, peers, report)
        with patch.object(answers, "read_query", lambda file, **_: read[file]):
            flat = peers.get("faiss-flat", {}).get("filters", {}).get("no filter", {}).get("milliseconds")
            _time_answers(archive, files, flat, report)


def _timed(call, queries):
    """Return the median milliseconds of a second pass, and its results."""
    for _ in range(2):
        seconds, results = [], []
        for query in queries:
            start = time.process_time()
            results.append(call(query))
            seconds.append(time.process_time() - start)
    return 1000 * median(seconds), results


def _recall(found, wanted):
    return mean(len(set(one) & set(other)) / len(other) for one, other in zip(found, wanted, strict=True))


def _save_for_peers(folder, features, queries, masks):
    """Save the unit features, the queries and the filters, and return the true nearest rows under each."""
    stored = np.lib.format.open_memmap(folder / "stored.npy", "w+", np.float32, features.shape)
    for rows in in_chunks(np.arange(len(stored)), 8192):
        stored[rows] = l2_normalise(features[rows])
    masks = {name: np.ones(len(stored), bool) if mask is None else mask for name, mask in masks.items()}
    similarity, truths = queries @ stored.T, {}
    for name, mask in masks.items():
        rows = np.flatnonzero(mask)
        truths[name] = np.array([best(each, rows, K) for each in similarity])
    np.save(folder / "queries.npy", queries)
    np.savez(folder / "masks.npz", **masks)
    np.savez(folder / "truths.npz", **truths)
    return truths


def _time_index(retriever, queries, masks, truths):
    start, features = time.process_time(), retriever.features
    quantiser = fit_quantiser(features)
    for chunk in in_chunks(np.arange(len(features))):
        quantiser.lists_of(rows := features[chunk]), quantiser.codes_of(rows)
    result, everyone = (
        {"build_seconds": time.process_time() - start, "filters": {}},
        np.ones(len(features), bool),
    )
    for name, mask in masks.items():

        def search(query, mask=mask):
            comparison = AnnComparison(retriever.index, query)
            rows = comparison.shortlist(Subset(), everyone, K, None, allowed=mask)
            return best(comparison.similarity, rows, K)

        milliseconds, found = _timed(search, queries)
        recall = _recall(found, truths[name])
        result["filters"][name] = {"milliseconds": milliseconds, "recall": recall, "setting": "as installed"}
    return result


def _time_peers(folder, options):
    script = Path(__file__).with_name("vector_peers.py")
    for name in options.peers if options.peer_python else ():
        try:
            done = run(options.peer_python, "-P", script, folder, name, RECALL, limit=options.limit)
            yield name, json.loads(done.output) | {"private_bytes": done.private_bytes}
        except FailedError as error:
            print(f"{name}: {error}")


def _print_race(ours, peers, report):
    for name, each in {"medalike": ours, **peers}.items():
        memory = f", {each['private_bytes'] / 1e9:.2f} GB" if name in peers else ""
        print(f"{name}: built in {each['build_seconds']:.1f} s of CPU{memory}")
        for kept, result in each["filters"].items():
            print("  {0:14}{milliseconds:8.3f} ms   recall {recall:.3f}   {setting}".format(kept, **result))
    for kept, own in ours["filters"].items():
        report.line(f"recall of the index, {kept}", 100 * own["recall"], "%", at_least=100 * RECALL)
        theirs = {name: each["filters"][kept] for name, each in peers.items()}
        if good := {name: each["milliseconds"] for name, each in theirs.items() if each["recall"] >= RECALL}:
            name = min(good, key=good.get)
            ratio, target = good[name] / own["milliseconds"], 2 if FILTERS[kept] else 1
            report.line(f"  speed against the best peer, {name}", ratio, "x", at_least=target)


def _time_answers(archive, files, flat_milliseconds, report):
    for name, where in FILTERS.items():
        milliseconds, found = _timed(lambda file, where=where: archive.search(file, where=where), files[:100])
        report.line(f"the whole answer, {name}", milliseconds, "ms")
        if not where:  # without one, an answer is much less work
            report.line(
                "  with a differential",
                100 * mean(bool(each.differential) for each in found),
                "%",
                at_least=50,
            )
        if flat_milliseconds and not where:
            report.line("  speed against faiss-flat", flat_milliseconds / milliseconds, "x", at_least=25)
        exact = [archive.search(file, where=where, exact=True) for file in files[:EXACT_ANSWERS]]
        hits = [[[hit.id for hit in each.hits] for each in side] for side in (found[:EXACT_ANSWERS], exact)]
        report.line("  recall of its hits against --exact", 100 * _recall(*hits), "%", at_least=99)
