"""The command line that the CPU benchmarks share."""

import argparse
from collections.abc import Iterable
from pathlib import Path


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a count: give a whole number of at least 1")
    return int(text)


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"there is no {text}: the Makefile's bench targets make it")
    return Path(text).resolve()


def folder(text: str) -> Path:
    Path(text).mkdir(parents=True, exist_ok=True)
    return Path(text).resolve()


def new_parser(
    description: str | None, work: str, granite: bool = True, only: Iterable[str] = (), rounds: str = ""
) -> argparse.ArgumentParser:
    """`work` and `rounds` are help texts, and `only` names the parts. Each flag exists only if it is described."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sluice", type=existing, help="the sluice executable")
    if granite:
        parser.add_argument("checkpoint", type=existing, help="Granite's Hugging Face folder")
    parser.add_argument("work", type=folder, help=work)
    if parts := list(only):
        parser.add_argument("--only", choices=parts, action="append", help="measure this part; may be repeated")
    if rounds:
        parser.add_argument("--rounds", type=positive, default=3, help=rounds)
    return parser
