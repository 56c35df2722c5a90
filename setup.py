"""Compiles the Cython modules and the QEMU plugin. Everything else is in pyproject.toml."""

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
setup(ext_modules=[*modules, plugin])
