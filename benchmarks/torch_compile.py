"""`torch.compile(backend="stepwell")` against eager PyTorch, Inductor, and the model's ONNX export.

Needs torchvision, transformers and onnxscript, and a C++ compiler for Inductor. Inductor freezes
its weights, as our backend does. The last ratio is against a backend that does nothing but call the
compiled ONNX export, and so pays only for `torch.compile` itself. It exits 1 if a result is wrong
or a ratio misses its mark.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial

import torch
import torchvision
import transformers

import stepwell as sw
from stepwell.runtime.latency import cpu_name, latencies

MOST_ERROR = 1e-4
# Against eager PyTorch and Inductor, and against our own speed on the ONNX export.
MARKS = 1.0, 1.0, 0.9


def classifier(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    """With statistics from a batch, so that its values neither vanish nor explode."""
    net = torchvision.models.get_model(name)
    for layer in net.modules():
        layer.momentum = 1.0
    net(torch.randn(4, 3, 224, 224))
    return net, torch.randn(1, 3, 224, 224)


class Bert(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.BertModel(transformers.BertConfig())

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens).last_hidden_state


MODELS: dict[str, Callable[[], tuple[torch.nn.Module, torch.Tensor]]] = {
    "resnet50": partial(classifier, "resnet50"),
    "mobilenet_v3_large": partial(classifier, "mobilenet_v3_large"),
    "bert_base": lambda: (Bert(), torch.randint(1000, 30000, (1, 128))),
}


def measure(name: str, threads: int) -> bool:
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    torch.compiler.reset()
    net, x = MODELS[name]()
    ours = torch.compile(net.eval(), backend="stepwell")
    inductor = torch.compile(net, options={"freezing": True})
    exported = sw.compile(torch.onnx.export(net, (x,), verbose=False), threads=threads)
    right = net(x)
    error = float((ours(x) - right).norm() / right.norm())
    plain = partial(exported, x.numpy())
    wrapped = torch.compile(net, backend=lambda *_: lambda *_: [torch.from_numpy(plain())])
    calls = [partial(run, x) for run in (ours, net, inductor)] + [plain, partial(wrapped, x)]
    own, *others = latencies(calls)
    ratios = [seconds / own for seconds in others]
    cells = " | ".join(f"{ratio:.2f}" for ratio in ratios)
    print(f"| {name} | {threads} | {own * 1e3:.2f} | {cells} | {error:.0e} |", flush=True)
    return error <= MOST_ERROR and all(a >= b for a, b in zip(ratios, MARKS, strict=False))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*MODELS], help=", ".join(MODELS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    print(f"{cpu_name()}, PyTorch {torch.__version__}\n")
    print("| Model | Threads | ms | Eager | Inductor | Our ONNX | The same, wrapped | Error |")
    print("|---|" + "--:|" * 7)
    with torch.no_grad():
        passed = [measure(name, n) for name in arguments.models for n in arguments.threads]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
