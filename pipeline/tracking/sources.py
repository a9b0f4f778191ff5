"""The source files behind a kind of model."""

import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

import pipeline
from pipeline.config.models import BUILT_IN, entry
from pipeline.config.plugins import MODEL_ENTRY_POINTS, RANKING_ENTRY_POINTS, ranking_plugins
from pipeline.models.catalogue import model_type


def plugin_sources(kind: str) -> list[Path]:
    """Return the packages and lone modules behind the model and the ranking plug-ins, other than temporec."""
    classes = [base for own in (model_type(kind), *ranking_plugins()) for base in own.__mro__]
    paths: list[Path] = []
    for package in sorted({base.__module__.partition(".")[0] for base in classes}):
        if package != pipeline.__name__ and package not in sys.stdlib_module_names:
            module = sys.modules[package]
            paths += map(Path, getattr(module, "__path__", None) or [str(module.__file__)])
    return paths


def python_files(path: Path) -> list[Path]:
    """Return a package's modules, and the tables of data that temporec's own modules read."""
    if not path.is_dir():
        return [path]
    tables = path.rglob("*.toml") if path.is_relative_to(Path(pipeline.__file__).parent) else ()
    return sorted([*path.rglob("*.py"), *tables])


def write_archive(kind: str, path: Path) -> None:
    """Write a zip from which Python imports temporec, and finds a plug-in as if it were installed."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for root in (Path(pipeline.__file__).parent, *plugin_sources(kind)):
            for file in python_files(root):
                archive.write(file, file.relative_to(root.parent))
        points = [] if kind in BUILT_IN else [f"[{MODEL_ENTRY_POINTS}]", f"{kind} = {entry(kind).path}"]
        if plugins := ranking_plugins():
            points.append(f"[{RANKING_ENTRY_POINTS}]")
            points += [f"{own.role}_{own.name} = {own.__module__}:{own.__qualname__}" for own in plugins]
        if points:
            name = f"temporec_stored_{kind}"
            archive.writestr(f"{name}.dist-info/METADATA", f"Name: {name}\nVersion: {version('temporec')}\n")
            archive.writestr(f"{name}.dist-info/entry_points.txt", "\n".join(points) + "\n")
