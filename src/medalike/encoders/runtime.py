"""Loads ONNX Runtime, with its telemetry off."""

import os
from pathlib import Path
from typing import Any


def open_session(graph: Path | bytes) -> Any:
    """A single-threaded session: pictures run side by side, which is faster than sharing one out."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as the library loads
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # failures are raised; there is no need to print them too
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
