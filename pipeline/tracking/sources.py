"""The source files behind a kind of model."""

import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

import pipeline
from pipeline.config.models import BUILT_IN, ENTRY_POINTS, entry
from pipeline.models.catalogue import model_type


def plugin_sources(kind: str) -> list[Path]:
    """The packages and lone modules that its classes come from, other than temporec."""
    paths: list[Path] = []
    for package in sorted({base.__module__.partition(".")[0] for base in model_type(kind).__mro__}):
        if package != pipeline.__name__ and package not in sys.stdlib_module_names:
            module = sys.modules[package]
            paths += map(Path, getattr(module, "__path__", None) or [str(module.__file__)])
    return paths


def python_files(path: Path) -> list[Path]:
    return sorted(path.rglob("*.py")) if path.is_dir() else [path]


def write_archive(kind: str, path: Path) -> None:
    """A zip from which Python imports temporec, and finds a plug-in as if it were installed."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for root in (Path(pipeline.__file__).parent, *plugin_sources(kind)):
            for file in python_files(root):
                archive.write(file, file.relative_to(root.parent))
        if kind not in BUILT_IN:
            name = f"temporec_stored_{kind}"
            archive.writestr(f"{name}.dist-info/METADATA", f"Name: {name}\nVersion: {version('temporec')}\n")
            points = f"[{ENTRY_POINTS}]\n{kind} = {entry(kind).path}\n"
            archive.writestr(f"{name}.dist-info/entry_points.txt", points)
