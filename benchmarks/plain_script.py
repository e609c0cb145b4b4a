"""The peer: what one would write instead of medalike.

DINOv2-small through Transformers in float32, shorter side 256, centre crop 224, the CLS vector, and
cosine search with FAISS. It runs in an environment of its own, made from peer-requirements.txt.

    plain_script.py time FILE...    images a second, without start-up, as JSON
    plain_script.py score [SET...]  P@10 averaged over classes; folds 0 and 1 query the others
"""

import argparse
import json
import time
from collections import defaultdict
from statistics import mean

import faiss
import numpy as np
import torch
from diagnosis_sets import NAMES, rows_of
from PIL import Image
from transformers import AutoModel

MODEL = "facebook/dinov2-small"
BATCH = 4
K = 10
FEWEST_QUERIES = 5
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def preprocess(path):
    """The model's published preprocessing, without the need for torchvision."""
    image = Image.open(path).convert("RGB")
    width, height = (256 * side // min(image.size) for side in image.size)
    left, top = (width - 224) // 2, (height - 224) // 2
    image = image.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + 224, top + 224))
    return ((np.asarray(image, np.float32) / 255 - MEAN) / STD).transpose(2, 0, 1)


@torch.inference_mode()
def embed(model, paths):
    vectors = []
    for start in range(0, len(paths), BATCH):
        pixels = torch.from_numpy(np.stack([preprocess(path) for path in paths[start : start + BATCH]]))
        vectors.append(torch.nn.functional.normalize(model(pixels).last_hidden_state[:, 0]))
    return torch.cat(vectors).numpy()


def index(model, paths):
    flat = faiss.IndexFlatIP(model.config.hidden_size)
    flat.add(embed(model, paths))
    return flat


def images_a_second(model, paths):
    embed(model, paths[:BATCH])  # the first batch is part of start-up
    start = time.perf_counter()
    index(model, paths)
    return len(paths) / (time.perf_counter() - start)


def precision(model, rows):
    queries = [row for row in rows if int(row["fold"]) < 2]
    gallery = [row for row in rows if int(row["fold"]) >= 2]
    flat = index(model, [row["path"] for row in gallery])
    _, found = flat.search(embed(model, [row["path"] for row in queries]), K)
    by_class = defaultdict(list)
    for query, hits in zip(queries, found, strict=True):
        by_class[query["label"]].append(sum(gallery[hit]["label"] == query["label"] for hit in hits) / K)
    return 100 * mean(mean(values) for values in by_class.values() if len(values) >= FEWEST_QUERIES)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("time").add_argument("files", nargs="+")
    commands.add_parser("score").add_argument("sets", nargs="*", default=NAMES)
    arguments = parser.parse_args()
    model = AutoModel.from_pretrained(MODEL, dtype=torch.float32).eval()
    if arguments.command == "time":
        rate = images_a_second(model, arguments.files)
        print(json.dumps({"images_a_second": rate, "threads": torch.get_num_threads()}))
        return
    figures = []
    for name in arguments.sets:
        figures.append(precision(model, rows_of(name)))
        print(f"{name:22}  p@10 {figures[-1]:5.1f}", flush=True)
    print(f"{'mean':22}  p@10 {mean(figures):5.1f}")


if __name__ == "__main__":
    main()
