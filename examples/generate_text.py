"""Answer a question with SmolLM2, a token at a time. Needs `pip install 'stepwell[demo]'`.

MODEL.onnx is a stock export, by onnxruntime-genai's builder or by Optimum. docs/language-models.md
has the commands.

usage: generate_text.py MODEL.onnx [QUESTION]
"""

import json
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

import stepwell as sw

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
CARRY = {"present.*": "past_key_values.*"}


def generate(
    model: sw.Model, head_size: int, prompt: Sequence[int], ends: Collection[int], most: int
) -> Iterator[int]:
    """The likeliest next token, again and again. Some exports leave `head_size` open."""
    pasts = [spec for spec in model.inputs if spec.name in model.carry.values()]
    stream = model.stream({p.name: np.zeros((1, p.shape[1], 0, head_size), p.dtype) for p in pasts})
    new, length = list(prompt), len(prompt)
    for _ in range(most):
        feeds = {"input_ids": [new], "attention_mask": np.ones((1, length), np.int64)}
        if any(spec.name == "position_ids" for spec in model.inputs):
            feeds["position_ids"] = np.arange(length - len(new), length)[None]
        token = int(stream.run(feeds)["logits"][0, -1].argmax())
        if token in ends:
            return
        yield token
        new, length = [token], length + 1


def main(path: str, question: str = "What is the capital of France?") -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    model = sw.compile(path, carry=CARRY, specialize=False)

    prompt, start = tokenizer.encode(CHAT.format(question)).ids, time.perf_counter()
    answer = list(generate(model, head_size, prompt, [config["eos_token_id"]], 200))
    seconds = time.perf_counter() - start
    print(f"{tokenizer.decode(answer)}\n\n{len(prompt)} + {len(answer)} tokens in {seconds:.2f} s")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
