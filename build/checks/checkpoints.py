"""Put the real checkpoints that the tests and benchmarks read into a folder: checkpoints.py FOLDER"""

import shutil
import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from mlx_lm.convert import convert

REPOSITORIES = {
    "granite": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}


def main(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, repository in REPOSITORIES.items():
        (folder / name).symlink_to(snapshot_download(repository, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    convert(str(folder / "granite"), str(folder / "granite-mlx"), quantize=True)  # mlx_lm convert -q


if __name__ == "__main__":
    main(Path(sys.argv[1]))
