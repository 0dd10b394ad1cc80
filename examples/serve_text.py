"""Embed text of any length, with no compiling inside a request.

The encoder is compiled once, up front, for every length. A text that is longer than the encoder has
positions for is cut into pieces. Needs `pip install 'stepwell[demo]'`.

usage: serve_text.py TEXT TEXT...
"""

import sys
from collections.abc import Sequence

import numpy as np

import stepwell as sw


class Embedder:
    """A BERT-like encoder's mean token vector. `embed` may be called from many threads."""

    def __init__(self, model: object, longest: int = 256) -> None:
        self.longest = longest
        self.model = sw.compile(model, specialize=False)

    def embed(self, tokens: Sequence[int]) -> np.ndarray:
        """A unit vector, for tokens that begin and end with the tokenizer's special ones."""
        first, *text, last = tokens
        room = self.longest - 2
        pieces = [[first, *text[i : i + room], last] for i in range(0, len(text) or 1, room)]
        total = sum(self._token_vectors(piece).sum(axis=0) for piece in pieces)
        return total / np.linalg.norm(total)

    def _token_vectors(self, tokens: Sequence[int]) -> np.ndarray:
        ids = np.array([tokens])
        mask, types = np.ones_like(ids), np.zeros_like(ids)
        return self.model(input_ids=ids, attention_mask=mask, token_type_ids=types)[0]


def main(texts: Sequence[str]) -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    repository = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.padding = tokenizer.truncation = None
    encode = tokenizer.compile().encode
    embedder = Embedder(hf_hub_download(repository, "onnx/model.onnx"))
    vectors = [embedder.embed(encode(text).ids) for text in texts]
    print("Similarity to the first text:")
    for text, vector in zip(texts, vectors, strict=True):
        print(f"{vector @ vectors[0]:6.2f}  {text[:70]}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["A cat sleeps.", "The kitten is napping.", "Interest rates rose again."])
