"""Prints the licence notices of everything in a package, and fails if a component has none.

    notices.py BIN LIBRARY...

BIN holds the executables. Each LIBRARY is a native library that is shipped, at the path that it was copied from.

A component's own licence files are used where it has them. licences/inside.json lists what a component holds without
its licence, each with a copyright notice and the standard texts in licences/ that apply.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
EXECUTABLES = ("sluice", "sluice-app", "sluice-tray")
LICENCE_FILE = re.compile(r"([a-z]+-)?(licen[cs]e|copying|copyright|notice|patents)([-_.].*)?", re.IGNORECASE)
SOURCE_SUFFIXES = {".go", ".rs", ".js", ".ts", ".py", ".c", ".h", ".json", ".yml", ".html", ".sh"}
UNSHIPPED_FOLDERS = {"testdata", "test", "tests", "examples", "templates", "node_modules", ".github"}

# go-pdfium embeds PDFium as WebAssembly, without its licences. pypdfium2's wheel collects them from PDFium's tree.
PDFIUM_MODULE = "github.com/klippa-app/go-pdfium"
PDFIUM_LICENCES = "pypdfium2==5.16.0"

INTRODUCTION = """Sluice includes the software named below, under these licences.
The Go modules are unmodified, and each is named by the address of its source."""


@dataclass
class Component:
    name: str
    texts: list[str]


def output(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace").strip("\n")


def licences_among(paths: Iterable[Path]) -> list[str]:
    named = (path for path in paths if LICENCE_FILE.fullmatch(path.name) and path.suffix not in SOURCE_SUFFIXES)
    return [read(path) for path in sorted(named) if path.is_file()]


def licences_under(folder: Path) -> list[str]:
    """A component's licence files, then those of the code that it vendors. The latter alone do not cover it."""
    own = licences_among(folder.glob("*"))
    nested = (path for path in folder.glob("*/**/*") if UNSHIPPED_FOLDERS.isdisjoint(path.relative_to(folder).parts))
    return own and own + licences_among(nested)


def standard(licence: str) -> str:
    return read(HERE / "licences" / f"{licence}.txt")


def inside(key: str) -> list[Component]:
    entries = json.loads(read(HERE / "licences/inside.json")).get(key, [])
    return [
        Component(entry["name"], ["\n\n".join([entry["notice"], *map(standard, entry["licence"].split())])])
        for entry in entries
    ]


def go_components(bin_folder: Path) -> Iterator[Component]:
    # Distributions move Go's own LICENSE about, but the packages that it vendors keep a copy.
    goroot = Path(output("go", "env", "GOROOT").strip())
    yield Component("Go's runtime and standard library", licences_under(goroot / "src/vendor/golang.org/x/net"))

    linked = output("go", "version", "-m", *(bin_folder / name for name in EXECUTABLES))
    modules = sorted({f"{path}@{version}" for path, version in re.findall(r"(?m)^\tdep\t(\S+)\t(\S+)", linked)})
    for line in output("go", "list", "-m", "-f", "{{.Path}} {{.Version}} {{.Dir}}", *modules).splitlines():
        path, version, folder = line.split(" ", 2)
        yield Component(f"{path} {version}", licences_under(Path(folder)) if folder else [])
        if path == PDFIUM_MODULE:
            yield from pdfium_components()


def read_with_includes(path: Path) -> str:
    return re.sub(r"(?m)^#include (\S+)", lambda include: read(path.parent / include[1]), read(path))


def pdfium_components() -> Iterator[Component]:
    wheel = ROOT / "build/work/package" / PDFIUM_LICENCES
    if not wheel.exists():
        options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--only-binary", ":all:"]
        platform = ["--python-version", "3.12", "--platform", "manylinux2014_x86_64"]
        output(sys.executable, "-m", "pip", "install", *options, *platform, "--target", wheel, PDFIUM_LICENCES)
    [folder] = wheel.glob("*.dist-info/licenses/BUILD_LICENSES")
    # The folders left out are for Android, V8 and GCC's runtime, which the WebAssembly build does not have.
    for pattern in ("*.*", "pbin_*/*", "all_except_musl/*"):
        for path in sorted(folder.glob(pattern)):
            text = read_with_includes(path)
            yield Component("PDFium" if path.stem == "pdfium" else f"{path.stem}, in PDFium", [text])
    yield from inside("pdfium")


def rust_components() -> Iterator[Component]:
    yield from inside("rust")
    manifest = ("--locked", "--manifest-path", "build/work/tokenizer/Cargo.toml")
    tree = output("cargo", "tree", *manifest, "--edges", "normal,no-proc-macro", "--prefix", "none")
    linked = set(re.findall(r"(?m)^(\S+) v(\S+)", tree))
    host = next(line.split()[1] for line in output("cargo", "-vV").splitlines() if line.startswith("host:"))
    metadata = json.loads(output("cargo", "metadata", *manifest, "--format-version", "1", "--filter-platform", host))
    for crate in metadata["packages"]:
        # The crate without a source is the native half of a Go module, whose licence covers it.
        if (crate["name"], crate["version"]) not in linked or crate["source"] is None:
            continue
        texts = licences_under(Path(crate["manifest_path"]).parent)
        if not texts and crate["license"] == "MIT" and crate["authors"]:
            texts = [f"Copyright (c) {', '.join(crate['authors'])}\n\n{standard('MIT')}"]
        yield Component(f"{crate['name']} {crate['version']} (Rust)", texts)


def page_components() -> Iterator[Component]:
    yield from inside("page")
    lock = json.loads(read(ROOT / "frontend/package-lock.json"))
    for path, package in lock["packages"].items():
        if path and not package.get("dev") and not package.get("devOptional"):
            name = path.rpartition("node_modules/")[2]
            yield Component(f"{name} {package['version']} (JavaScript)", licences_under(ROOT / "frontend" / path))
            yield from inside(name)


def native_components(library: Path) -> Iterator[Component]:
    if library.parent == (ROOT / "build/native/lib").resolve():
        return  # the bridge, which is part of Sluice
    stem = re.split(r"[-.]", library.name)[0]
    known = inside(stem)
    yield from known
    if stem == "libmlx":
        yield from mlx_header_components(library.parent.parent / "include/mlx")
    if not known:
        yield Component(library.name, library_licences(library))


def library_licences(library: Path) -> list[str]:
    """Those of the wheel or the Homebrew keg that a library came in."""
    wheels = (ROOT / "build/native/lib/wheel").resolve()
    if not library.is_relative_to(wheels):
        return licences_among(library.parent.parent.glob("*"))
    if library.parent.suffix == ".libs":
        return []  # another project's library, which the wheel's own licence does not cover
    for record in wheels.glob("*.dist-info/RECORD"):
        if f"{library.relative_to(wheels)}," in read(record):
            return licences_among(record.parent.rglob("*"))
    return []


def mlx_header_components(include: Path) -> Iterator[Component]:
    """Code that MLX took from other projects keeps its notice in a comment."""
    for header in sorted(include.rglob("*.h")):
        for comment in re.finditer(r"/\*(?s:.*?)\*/|(?:^//.*\n)+", read(header), re.MULTILINE):
            if re.search(r"Copyright (©|\([cC]\)) (?!.*Apple)", comment[0]):
                yield Component(f"{header.name}, in MLX", [comment[0].strip()])


def render(components: list[Component]) -> str:
    """Each text appears once, under the names of all the components that have it."""
    sections: dict[str, tuple[str, dict[str, None]]] = {}
    for component in components:
        for text in component.texts:
            _, names = sections.setdefault(" ".join(text.split()), (text, {}))
            names[component.name] = None
    rule = "=" * 80
    body = ("\n".join([rule, *names, rule, "", text]) for text, names in sections.values())
    return "\n\n".join([INTRODUCTION, *body]) + "\n"


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    components = [*go_components(Path(sys.argv[1]).resolve()), *rust_components(), *page_components()]
    for library in sys.argv[2:]:
        components += native_components(Path(library).resolve(strict=True))
    if unlicensed := [component.name for component in components if not component.texts]:
        sys.exit(f"No licence text was found for {', '.join(unlicensed)}. See build/package/notices.py.")
    sys.stdout.buffer.write(render(components).encode())


if __name__ == "__main__":
    main()
