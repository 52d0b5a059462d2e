"""python make_model.py OUT.gguf [SIZE]

Fetches SmolLM2-Instruct, in the size 360M unless 1.7B is given, from huggingface.co, and converts it for
llama-server. Needs gguf, huggingface_hub, numpy and safetensors.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy
import safetensors
from huggingface_hub import snapshot_download

# What the GGUF header calls each setting of config.json.
SETTINGS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "head_count": "num_attention_heads",
    "head_count_kv": "num_key_value_heads",
    "layer_norm_rms_eps": "rms_norm_eps",
    "rope_freq_base": "rope_theta",
}


def weights(path, head_size):
    for name, stored in sorted(safetensors.deserialize(path.read_bytes())):
        # A bfloat16 is the upper half of a float32.
        values = (
            (numpy.frombuffer(stored["data"], "<u2").astype("<u4") << 16).view("<f4").reshape(stored["shape"])
        )
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows together, where Transformers pairs row i with i + half.
            within = numpy.arange(head_size).reshape(2, -1).T.ravel()
            values = values[(numpy.arange(0, len(values), head_size)[:, None] + within).ravel()]
        yield name, values


def convert(source, target):
    config = json.loads((source / "config.json").read_text())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    out = gguf.GGUFWriter(target, "llama")
    for ours, theirs in SETTINGS.items():
        getattr(out, f"add_{ours}")(config[theirs])
    out.add_rope_dimension_count(head_size)

    tokenizer = json.loads((source / "tokenizer.json").read_text())
    by_number = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    controls = {token["id"] for token in tokenizer["added_tokens"]}
    numbers = range(len(by_number))
    out.add_token_list([by_number[n] for n in numbers])
    out.add_token_types([gguf.TokenType["CONTROL" if n in controls else "NORMAL"] for n in numbers])
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_add_bos_token(False)
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(out)

    rename = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in weights(source / "model.safetensors", head_size):
        kind = gguf.GGMLQuantizationType["Q8_0" if values.ndim > 1 else "F32"]
        out.add_tensor(
            f"{rename[name.removesuffix('.weight')]}.weight", gguf.quantize(values, kind), raw_dtype=kind
        )
    for write in (out.write_header_to_file, out.write_kv_data_to_file, out.write_tensors_to_file, out.close):
        write()


if __name__ == "__main__":
    files = ["*.json", "model.safetensors"]
    target, size, *_ = *sys.argv[1:], "360M"
    convert(Path(snapshot_download(f"HuggingFaceTB/SmolLM2-{size}-Instruct", allow_patterns=files)), target)
