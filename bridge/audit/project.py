"""A Lake project's targets and source files, as its own configuration declares them."""

import os
import re
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from bpverify.core.errors import InputError

ModuleName = tuple[str, ...]

LAKEFILES = ("lakefile.lean", "lakefile.toml")


def is_project(folder: Path) -> bool:
    """Whether `folder` holds a Lake configuration."""
    return any((folder / name).is_file() for name in LAKEFILES)


def module_name(text: str) -> ModuleName:
    """Split a Lean name such as `«my-library».Basic` into its parts."""
    return tuple(quoted or plain for quoted, plain in re.findall(r"«([^»]*)»|([^.«]+)", text))


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """A library or an executable. Lake builds its entries, and what they import."""

    name: str
    arguments: tuple[str, ...]  # what `lake build` calls its Lean files
    folder: Path
    modules: frozenset[ModuleName]  # entries named one by one
    trees: frozenset[ModuleName]  # everything below these is an entry
    roots: frozenset[ModuleName]  # everything below these belongs to the target

    def source(self, module: ModuleName) -> Path:
        """Where `module` would be, if it is this target's."""
        return self.folder.joinpath(*module[:-1], f"{module[-1]}.lean")

    def builds(self, module: ModuleName) -> bool:
        """Whether Lake compiles `module` for this target when something imports it."""
        prefixes = self.trees | (self.roots & self.modules)
        return module in self.modules or any(module[:n] in prefixes for n in range(1, len(module)))

    def files(self) -> set[Path]:
        """Where its roots would be, and the source files below them and below its entries."""
        return {self.source(each) for each in (*self.roots, *self.below(self.roots | self.trees))}

    def below(self, prefixes: frozenset[ModuleName]) -> Iterator[ModuleName]:
        """The modules whose source files lie below `prefixes`."""
        for prefix in prefixes:
            for folder, _, files in os.walk(self.folder.joinpath(*prefix), followlinks=True):
                for file in files:
                    if file.endswith(".lean"):
                        yield Path(folder, file[:-5]).relative_to(self.folder).parts


@dataclass(frozen=True, slots=True, kw_only=True)
class Project:
    """The root package of a Lake workspace."""

    folder: Path
    build_folder: Path
    compiled_folder: Path
    setup_folder: Path
    packages_folder: Path
    default_targets: tuple[str, ...]
    targets: tuple[Target, ...]
    left_out: frozenset[Target] = frozenset()  # audited only as far as the others import them

    @classmethod
    def from_configuration(cls, folder: Path, text: str) -> Self:
        """Read what `lake translate-config toml` wrote, which omits each default."""
        package = tomllib.loads(text)
        sources = folder / package.get("srcDir", ".")
        build = folder / package.get("buildDir", ".lake/build")
        return cls(
            folder=folder,
            build_folder=_normal(build),
            compiled_folder=_normal(build / package.get("leanLibDir", "lib/lean")),
            setup_folder=_normal(build / package.get("irDir", "ir")),
            packages_folder=_normal(folder / package.get("packagesDir", ".lake/packages")),
            default_targets=tuple(f"@/{name}" for name in package.get("defaultTargets", [])),
            targets=(
                *(_library(sources, each) for each in package.get("lean_lib", [])),
                *(_executable(sources, each) for each in package.get("lean_exe", [])),
            ),
        )

    @property
    def audited(self) -> list[Target]:
        """The targets that are not left out."""
        return [target for target in self.targets if target not in self.left_out]

    def only(self, names: Collection[str]) -> Self:
        """With the libraries and executables of these names, and no other target."""
        known = {target: ".".join(module_name(target.name)) for target in self.targets}
        wanted = {".".join(module_name(name)) for name in names}
        if unknown := wanted - {*known.values()}:
            raise InputError(
                f"the project has no library or executable {min(unknown)!r}; "
                f"it has {', '.join(known.values()) or 'none'}"
            )
        others = frozenset(target for target, name in known.items() if name not in wanted)
        return replace(self, default_targets=(), left_out=others)

    def entries(self) -> list[ModuleName]:
        """The modules from which the build of every audited target starts."""
        return sorted({m for t in self.audited for m in (*t.modules, *t.below(t.trees))})

    def source(self, module: ModuleName) -> Path | None:
        """The file from which Lake builds `module`, or None if it builds it from none."""
        sources = (target.source(module) for target in self.targets if target.builds(module))
        return next(filter(Path.is_file, sources), None)

    def setup_file(self, module: ModuleName) -> Path:
        """Where Lake recorded the options with which it built `module`."""
        return self.setup_folder.joinpath(*module[:-1], f"{module[-1]}.setup.json")

    def library_files(self) -> set[Path]:
        """The Lean files that a reader would take for part of an audited target, built or not."""
        files = {file for target in self.audited for file in target.files()}
        files -= {file for target in self.left_out for file in target.files()}
        libraries = () if self.left_out else self.targets  # or a stray file could be any target's
        for folder in {target.folder for target in libraries}:
            # Other folders at the top of a project hold scripts, tests and examples.
            files.update(
                folder.glob("*.lean") if folder == self.folder else self.lean_files(folder)
            )
        return {file for file in files if file.is_file() and file.name not in LAKEFILES}

    def lean_files(self, top: Path) -> Iterator[Path]:
        """The Lean files below `top`, apart from hidden folders, builds and other projects."""
        generated = (self.build_folder, self.packages_folder)
        for folder, children, files in os.walk(top):
            inner = (Path(folder, child) for child in children if not child.startswith("."))
            children[:] = [p.name for p in inner if p not in generated and not is_project(p)]
            for file in files:
                if file.endswith(".lean") and file not in LAKEFILES:
                    yield Path(folder, file)

    def relative(self, file: Path) -> str:
        """`file` as reports name it."""
        return Path(os.path.relpath(file, self.folder)).as_posix()


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _library(sources: Path, library: dict[str, Any]) -> Target:
    roots = library.get("roots", [library["name"]])
    globs = library.get("globs", roots)
    named = [glob.removesuffix(".*") for glob in globs if not glob.endswith(".+")]
    return Target(
        name=library["name"],
        # Asked only for the library, Lake does not say which of its roots it cannot read.
        arguments=(f"@/{library['name']}:leanArts", *(f"@/+{each}:leanArts" for each in named)),
        folder=_normal(sources / library.get("srcDir", ".")),
        modules=frozenset(map(module_name, named)),
        trees=frozenset(module_name(g[:-2]) for g in globs if g[-2:] in (".+", ".*")),
        roots=frozenset(map(module_name, roots)),
    )


def _executable(sources: Path, executable: dict[str, Any]) -> Target:
    root = executable.get("root", executable["name"])
    return Target(
        name=executable["name"],
        arguments=(f"@/+{root}:leanArts",),
        folder=_normal(sources / executable.get("srcDir", ".")),
        modules=frozenset({module_name(root)}),
        trees=frozenset(),
        roots=frozenset(),
    )
