"""Loads ONNX Runtime, with its telemetry off."""

import os
from pathlib import Path
from typing import Any

# On a CPU, the fused sum and layer norm takes seven times as long as the two do apart.
_SLOWER_FUSED = ["SkipLayerNormFusion"]


def load_runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as the library loads
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def open_session(
    graph: Path | bytes,
    *,
    provider: str | tuple[str, dict[str, int]] = "CPUExecutionProvider",
    profile: Path | None = None,
) -> Any:
    """A single-threaded session: pictures run side by side, which is faster than sharing one out.

    With `profile`, it records each operator's time in a file whose name starts so.
    """
    onnxruntime = load_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # failures are raised; there is no need to print them too
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    session = onnxruntime.InferenceSession(
        graph, options, providers=[provider], disabled_optimizers=_SLOWER_FUSED, enable_fallback=False
    )
    session.disable_fallback()  # older releases ignore the argument
    return session
