"""Opening a model in ONNX Runtime: without telemetry, and on the device that was asked for or not at all."""

import os
from typing import Any

import numpy as np

from voxbayes.compute.resources import current
from voxbayes.errors import InputError, import_extra

_FATAL_ONLY = 4  # ONNX Runtime's log level; its errors reach the user as ours
_OLDEST_RUNTIME = 1, 29  # earlier ones compute CAM++ wrongly
_CUDA = "CUDAExecutionProvider"
# TF32 would round the vectors to three digits, and an exhaustive search for kernels would repeat for each length.
_CUDA_OPTIONS = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}


def open_session(model: np.ndarray, threads: int) -> Any:
    """A session for the bytes of an ONNX file, which spreads each run over so many threads."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or its official builds report their use to Microsoft
    runtime = import_extra("onnxruntime", "onnx", "An ONNX model")
    if tuple(map(int, runtime.__version__.split(".")[:2])) < _OLDEST_RUNTIME:
        raise InputError(
            f"ONNX Runtime {runtime.__version__} is too old, and silently gives wrong vectors for some models. "
            "Upgrade it: pip install --upgrade 'voxbayes[onnx]'"
        )
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or idle threads would take our cores
    options.enable_mem_pattern = False  # it would plan anew for each length
    options.log_severity_level = _FATAL_ONLY
    # A model must not bring in its reader's other files as weights.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    on_gpu = current().device.name == "cuda"
    if on_gpu and _CUDA not in runtime.get_available_providers():
        raise InputError("this ONNX Runtime has no GPU support. Install onnxruntime-gpu, or use the cpu device.")
    if on_gpu:
        runtime.preload_dlls()  # CUDA and cuDNN, if pip installed them
    providers = [(_CUDA, _CUDA_OPTIONS) if on_gpu else "CPUExecutionProvider"]
    try:
        session = runtime.InferenceSession(model.tobytes(), options, providers)
    except Exception as error:  # ONNX Runtime's errors have no common class
        raise InputError(f"is not a whole ONNX model in one file ({error}). Copy or export it again.") from None
    # Left to itself, it goes on with the CPU if CUDA fails to load, and also if a later run fails.
    session.disable_fallback()
    if on_gpu and _CUDA not in session.get_providers():
        raise InputError(
            "ONNX Runtime cannot start on the GPU. Install its libraries: pip install 'onnxruntime-gpu[cuda,cudnn]'"
        )
    return session
