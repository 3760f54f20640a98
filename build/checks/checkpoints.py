"""Put the real checkpoints that the tests and benchmarks read into a folder: checkpoints.py FOLDER"""

import shutil
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download
from mlx_lm.convert import convert

REPOSITORIES = {
    "granite": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
# By name, because a mirror may not list a commit's files.
FILES = (
    "config.json",
    "generation_config.json",
    "merges.txt",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
)


def main(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for name, repository in REPOSITORIES.items():
        (folder / name).mkdir(parents=True)
        for file in FILES:
            (folder / name / file).symlink_to(hf_hub_download(repository, file))
    convert(str(folder / "granite"), str(folder / "granite-mlx"), quantize=True)  # mlx_lm convert -q


if __name__ == "__main__":
    main(Path(sys.argv[1]))
