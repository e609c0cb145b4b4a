"""Measures what share of one core's int8 matrix throughput the default encoder reaches.

    uv run python benchmarks/encoder_throughput.py

The core's throughput is the best that ONNX Runtime's bare integer product reaches over several shapes. The
encoder's operations, two for each multiplication and addition, are counted from the 8-bit products of its
graph. All are timed in turn, in processor time, and the median of each counts.
"""

import json
import tempfile
import time
from collections import defaultdict
from functools import partial
from math import prod
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from diagnosis_sets import NAMES, rows_of
from measuring import Report
from onnx import TensorProto, helper, numpy_helper

from medalike.encoders import DEFAULT_ENCODER
from medalike.encoders.dinov2.graph import build_graph
from medalike.encoders.dinov2.network import DEPTHS, SIDE, load_network
from medalike.encoders.dinov2.weights import PUBLISHED
from medalike.encoders.preprocessing import content_box, resize_square
from medalike.encoders.runtime import open_session
from medalike.imaging import open_image

SHAPES = (144, 384, 1536), (384, 384, 1536), (384, 1536, 384), (768, 768, 768), (1536, 1024, 1024)
"""The rows, inner length and columns of each matrix product that is tried."""
ROUNDS = 60
PRODUCT = "MatMulIntegerToFloat"
PRODUCTS = "8-bit products, with their quantising"
KINDS = {
    PRODUCT: PRODUCTS,
    **dict.fromkeys(("DynamicQuantizeMatMul", "DynamicQuantizeLinear", "QuantizeLinear"), PRODUCTS),
    **dict.fromkeys(("FusedMatMul", "Softmax"), "attention"),
    "Gelu": "GELU",
    "MatMul": "float32 products",
    "InstanceNormalization": "layer norms",
}
OTHERS = "scaling, sums and copies"


def bare_product(rows, inner, columns):
    """Return a function that multiplies unsigned rows by signed constant weights, the fastest way."""
    generator = np.random.default_rng(0)
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["rows", "weights"], ["sums"])],
        "product",
        [helper.make_tensor_value_info("rows", TensorProto.UINT8, [rows, inner])],
        [helper.make_tensor_value_info("sums", TensorProto.INT32, None)],
        [numpy_helper.from_array(generator.integers(-127, 128, (inner, columns), np.int8), "weights")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    inputs = {"rows": generator.integers(0, 256, (rows, inner), np.uint8)}
    return partial(open_session(model.SerializeToString()).run, None, inputs)


def weights_in_products(graph):
    model = onnx.load_from_string(graph)
    sizes = {constant.name: prod(constant.dims) for constant in model.graph.initializer}
    return sum(sizes[node.input[1]] for node in model.graph.node if node.op_type == PRODUCT)


def median_seconds(jobs):
    times = defaultdict(list)
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            job()  # fills the caches that the other jobs emptied
            start = time.thread_time()
            job()
            times[name].append(time.thread_time() - start)
    return {name: median(values) for name, values in times.items()}


def shares_by_kind(graph, inputs):
    """Return the share of the encoder's time that each kind of operator takes."""
    with tempfile.TemporaryDirectory() as scratch:
        session = open_session(graph, profile=Path(scratch, "profile"))
        for _ in range(ROUNDS):
            session.run(None, inputs)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    nodes, kinds = defaultdict(list), defaultdict(float)
    for event in events:
        if event["cat"] == "Node":
            nodes[event["name"], event["args"]["op_name"]].append(event["dur"])
    for (_, operator), durations in nodes.items():
        kinds[KINDS.get(operator, OTHERS)] += median(durations)
    return {kind: kinds[kind] / sum(kinds.values()) for kind in sorted(kinds, key=kinds.get, reverse=True)}


def main():
    with open_image(rows_of(NAMES[0])[0]["path"]) as file:
        picture = file.frame(0).canonical()
    inputs = {"pixels": resize_square(picture[content_box(picture).slices], SIDE)}
    weights = PUBLISHED[DEFAULT_ENCODER]
    graph = build_graph(weights, SIDE, DEPTHS, load_network(weights, "int8").variant)
    encode = partial(open_session(graph).run, None, inputs)
    tokens = encode()[0].shape[1]
    operations = 2 * tokens * weights_in_products(graph)
    seconds = median_seconds({"encoder": encode} | {shape: bare_product(*shape) for shape in SHAPES})
    rates = {shape: 2 * prod(shape) / seconds[shape] for shape in SHAPES}
    best, rate = max(rates, key=rates.get), operations / seconds["encoder"]
    shares = shares_by_kind(graph, inputs)

    report = Report()
    report.line(f"one core's best int8 product, {' x '.join(map(str, best))}", rates[best] / 1e9, "GOP/s")
    report.line(f"the encoder's int8 operations, for {tokens} tokens", operations / 1e9, "GOP")
    report.line("its time an image", 1000 * seconds["encoder"], "ms")
    for kind, share in shares.items():
        report.line(f"  {kind}", 100 * share, "%")
    report.line("its int8 throughput", rate / 1e9, "GOP/s")
    report.line("  as a share of the core's", 100 * rate / rates[best], "%")
    report.line("  during the 8-bit products alone", 100 * rate / shares[PRODUCTS] / rates[best], "%")


if __name__ == "__main__":
    main()
