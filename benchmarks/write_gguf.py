"""Write a Llama-like model of Hugging Face as GGUF in bfloat16, for `llama-bench` to time.

It has no vocabulary. `llama-quantize --pure OUT.gguf Q4.gguf Q4_0` then gives the 4-bit codes.

usage: write_gguf.py REPOSITORY OUT.gguf
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download


def main(repository: str, path: str) -> None:
    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_bytes())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    stored = Path(hf_hub_download(repository, "model.safetensors")).read_bytes()
    for name, tensor in safetensors.deserialize(stored):
        if tensor["dtype"] != "BF16":
            sys.exit(f"{name} is not bfloat16")
        bits = np.frombuffer(tensor["data"], np.uint16).reshape(tensor["shape"])
        if count := heads.get(name.split(".")[-2]):  # llama.cpp turns neighbouring pairs.
            bits = bits.reshape(count, 2, -1, bits.shape[1]).swapaxes(1, 2).reshape(bits.shape)
        own = names.get_name(name, [".weight"])
        if bits.ndim == 1:
            writer.add_tensor(own, (bits.astype(np.uint32) << 16).view(np.float32))
        else:
            writer.add_tensor(own, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
