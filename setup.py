"""Compiles the Cython modules and the QEMU plugins. Everything else is in pyproject.toml."""

import os
import shlex
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Python's own -O3 -g takes twice as long.
FLAGS = ["-O2", "-g0", *shlex.split(os.environ.get("CFLAGS", ""))]
# The last two leave out much code that we have no use for.
DIRECTIVES = {"language_level": 3, "cdivision": True, "auto_pickle": False, "binding": False}


class Build(build_ext):
    """Runs Cython only when something is compiled, as pip runs this file several times."""

    def build_extensions(self) -> None:
        self.parallel = os.cpu_count()  # as an option of setup(), an editable install drops it
        translated = cythonize(
            self.extensions,
            build_dir="build/cython",
            include_path=["src"],
            compiler_directives=DIRECTIVES,
            nthreads=self.parallel,
            cache=os.environ.get("CYTHON_CACHE_DIR"),
        )
        for module, in_c in zip(self.extensions, translated, strict=True):
            module.sources, module.depends = in_c.sources, in_c.depends
            module.include_dirs = in_c.include_dirs
        super().build_extensions()


modules = [
    Extension(".".join(path.with_suffix("").parts[1:]), [str(path)], extra_compile_args=FLAGS)
    for path in sorted(Path("src").rglob("*.pyx"))
]
# QEMU loads these, not Python.
plugins = [
    Extension(
        f"unspool.trace.{name}",
        [f"src/unspool/trace/{name}.c"],
        depends=["src/unspool/trace/plugin.c", "src/unspool/trace/shared.h"],
    )
    for name in ("plugin", "plugin7")
]
setup(ext_modules=[*modules, *plugins], cmdclass={"build_ext": Build})
