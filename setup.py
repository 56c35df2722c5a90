"""Compiles the Cython modules and the QEMU plugin. Everything else is in pyproject.toml."""

import os

from Cython.Build import cythonize
from setuptools import Extension, setup

modules = cythonize(
    "src/unspool/**/*.pyx",
    build_dir="build/cython",
    include_path=["src"],
    compiler_directives={"language_level": 3, "cdivision": True},
)
# QEMU loads it, not Python.
plugin = Extension(
    "unspool.trace.plugin", ["src/unspool/trace/plugin.c"], depends=["src/unspool/trace/shared.h"]
)
for module in modules:
    module.extra_compile_args = ["-O2", "-g0"]  # Python's own -O3 -g takes twice as long
setup(ext_modules=[*modules, plugin], options={"build_ext": {"parallel": os.cpu_count()}})
