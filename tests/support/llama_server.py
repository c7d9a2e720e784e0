"""llama.cpp's server with a small model, on loopback. It needs `llama-server` on the PATH."""

import json
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx
import numpy as np

from skyeval.judge.local_process import model_folder
from tests.support.oap import free_ports
from tests.support.service import eventually

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@contextmanager
def llama_server(folder, *options, model=SMALL_MODEL):
    """Gives the server's base URL."""
    assert shutil.which("llama-server"), "install llama.cpp, for instance from conda-forge"
    weights = Path(folder) / "model.gguf"
    if not weights.exists():
        _convert(Path(model_folder(model)), weights)
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    command = ["llama-server", "--model", weights, "--host", "127.0.0.1", "--port", str(port), *options]
    log_path = Path(folder) / "llama-server.log"
    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:

        def healthy():
            assert process.poll() is None, log_path.read_text()
            with suppress(httpx.TransportError):
                return httpx.get(f"{url}/health", trust_env=False).is_success

        try:
            eventually(healthy, 120)
            yield url
        finally:
            process.kill()


def _convert(source, target):
    """From a SmolLM2 folder to GGUF, the only format that llama.cpp reads."""
    config = json.loads((source / "config.json").read_text())
    layers, heads, kv_heads = (
        config[f"num_{key}"] for key in ("hidden_layers", "attention_heads", "key_value_heads")
    )
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((source / "tokenizer.json").read_text())
    vocabulary, control = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    kinds = [
        gguf.TokenType.CONTROL if n in control else gguf.TokenType.NORMAL for n in range(len(vocabulary))
    ]
    writer.add_token_types(kinds)
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in _tensors(source / "model.safetensors"):
        if groups := {"q_proj": heads, "k_proj": kv_heads}.get(name.split(".")[-2]):
            # The two libraries pair up a head's dimensions differently for rotary positions.
            tensor = tensor.reshape(groups, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(path):
    """The file holds bfloat16, which NumPy lacks: it is the upper half of a float32."""
    raw = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(raw[:8], "little")
    for name, entry in json.loads(bytes(raw[8:start])).items():
        if name != "__metadata__":
            halves = raw[start:][slice(*entry["data_offsets"])].view(np.uint16)
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
