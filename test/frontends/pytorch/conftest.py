"""These tests are collected only where their packages are installed, as `.ci/torch.sh` has them."""

from importlib.util import find_spec

if not find_spec("torch"):
    collect_ignore_glob = ["test_*.py"]
elif not all(map(find_spec, ["timm", "torchvision", "transformers"])):
    collect_ignore = ["test_pytorch_families.py"]
