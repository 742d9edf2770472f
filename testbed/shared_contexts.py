"""EPContext models that share one context binary, as ONNX Runtime writes them. Run it to get them in this folder."""

import numpy as np

from .models import node, save, weights

TOKENS = {"prefill": 8, "decode": 1}
WIDTH = 256


def write_sharing_models(prefix, has_weights):
    """For each of TOKENS: the source PREFIXNAME.onnx, its inputs in .npy, and its compiled model in _ctx.onnx."""
    import onnxruntime as ort
    import onnxruntime_qnn as qnn

    devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.get_ep_name()]
    sessions = []  # the context is written with the last, and needs all to be alive
    for part, tokens in TOKENS.items():
        name, shape = prefix + part, [1, tokens, WIDTH]
        if has_weights:
            product, constants = node("MatMul", ["x", "w"], ["y"]), {"w": weights(WIDTH, WIDTH)}
        else:
            product, constants = node("Mul", ["x", "x"], ["y"]), {}
        save(f"{name}.onnx", [product], {"x": shape}, {"y": shape}, constants)
        np.save(f"{name}.npy", np.random.default_rng(0).normal(size=shape).astype(np.float32))
        options = ort.SessionOptions()
        options.add_session_config_entry("ep.context_enable", "1")
        options.add_session_config_entry("ep.context_embed_mode", "0")
        options.add_session_config_entry("ep.context_file_path", f"{name}_ctx.onnx")
        options.add_session_config_entry("ep.share_ep_contexts", "1")
        if len(sessions) == len(TOKENS) - 1:
            options.add_session_config_entry("ep.stop_share_ep_contexts", "1")
        settings = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "52", "htp_arch": "73"}
        options.add_provider_for_devices(devices, settings)
        sessions.append(ort.InferenceSession(f"{name}.onnx", options))


if __name__ == "__main__":
    import onnxruntime
    import onnxruntime_qnn

    onnxruntime.register_execution_provider_library(onnxruntime_qnn.get_ep_name(), onnxruntime_qnn.get_library_path())
    write_sharing_models("", has_weights=False)
    write_sharing_models("tied_", has_weights=True)
