"""Builds the native modules with sanitizers, and starts Python again so that it can load them. Needs Linux and GCC."""

import importlib.util
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import nanobind

ROOT = Path(__file__).resolve().parents[2]
NATIVE = ROOT / "xloader" / "_native"
BUILD = ROOT / "build" / "sanitized"
# Objects fit only the Python and the nanobind that they were compiled for.
OBJECTS = BUILD / f"{sys.implementation.cache_tag}-nanobind-{nanobind.__version__}"
MODULES = ("rows", "footer", "padding", "pages", "records")  # The first has the pool that the others adopt.
COMPILER = os.environ.get("CXX", "g++")
SANITIZE = ["-O1", "-g1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def runtime(name):
    """The compiler's own copy of a library, or None."""
    try:
        found = subprocess.run([COMPILER, f"-print-file-name={name}"], capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        return None
    return found if os.path.isabs(found) else None


def build():
    package = Path(nanobind.include_dir()).parent
    includes = [NATIVE, package / "include", package / "ext/robin_map/include"]
    common = [COMPILER, "-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-DXLOADER_NO_POOL"]
    common += ["-DNB_DOMAIN=sanitized", *(f"-I{folder}" for folder in [*includes, sysconfig.get_path("include")])]
    headers = [header for folder in (*MODULES, "common") for header in (NATIVE / folder).glob("*.h")]

    def make(target, inputs, *options, also=()):
        if not target.exists() or any(path.stat().st_mtime > target.stat().st_mtime for path in [*inputs, *also]):
            subprocess.run([*common, *options, *inputs, "-o", target], check=True)
        return target

    OBJECTS.mkdir(parents=True, exist_ok=True)
    bindings = make(OBJECTS / "nanobind.o", [package / "src/nb_combined.cpp"], "-c")
    for module in MODULES:
        objects = [
            make(OBJECTS / f"{module}-{source.stem}.o", [source], "-c", *SANITIZE, also=headers)
            for source in sorted((NATIVE / module).glob("*.cpp"))
        ]
        make(OBJECTS / f"{module}.so", [*objects, bindings], "-shared", *SANITIZE)


def enter(argv):
    """Returns in a process where xloader, once imported, uses the sanitized modules."""
    if "XLOADER_SANITIZED" not in os.environ:
        build()
        settings = {
            "XLOADER_SANITIZED": "1",
            # The C++ library must be there from the start too, or the sanitizer cannot follow an exception.
            "LD_PRELOAD": f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
            "ASAN_OPTIONS": "detect_leaks=0:max_allocation_size_mb=512:quarantine_size_mb=64",
            "UBSAN_OPTIONS": "print_stacktrace=1",
        }
        os.execve(sys.executable, [sys.executable, *argv], os.environ | settings)
    for module in MODULES:
        spec = importlib.util.spec_from_file_location(f"xloader._native.{module}", OBJECTS / f"{module}.so")
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
