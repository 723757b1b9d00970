"""Compile shardtool/_kernel in place. Hatch runs this as a build hook.

python scripts/build_kernel.py [--output FILE] [COMPILER FLAG ...]
"""

import argparse
import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent.parent
MODULE = "shardtool/_kernel/native.abi3.so"
FLAGS = ["-std=gnu11", "-O3", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"]
if sys.platform == "darwin":
    FLAGS += ["-undefined", "dynamic_lookup"]  # the interpreter has Python's functions
ZIG = [sys.executable, "-m", "ziglang", "cc"]


def system_compiler() -> list[str] | None:
    """$CC, or the first that builds a library. One may be there without its headers."""
    if chosen := os.environ.get("CC"):
        return shlex.split(chosen)
    for command in ("cc", "gcc", "clang"):
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text("#include <stdlib.h>\nvoid *probe(void) { return malloc(1); }\n")
            probe = [command, *FLAGS, source, "-o", source.with_suffix(".so")]
            try:
                subprocess.run(probe, check=True, capture_output=True)
            except (OSError, subprocess.CalledProcessError):
                continue
        return [command]
    return None


def compiler() -> list[str]:
    # Unless it is told otherwise, Zig builds for the very processor that it runs on.
    return system_compiler() or [*ZIG, "-mcpu=baseline", "-g0"]


def build(output: Path, flags: list[str]) -> None:
    sources = sorted((ROOT / MODULE).parent.glob("*.c"))
    output.parent.mkdir(parents=True, exist_ok=True)
    # A running program may have the old file mapped, so it is replaced and not written over.
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".build") as folder:
        built = Path(folder, output.name)
        subprocess.run([*compiler(), *FLAGS, *flags, *sources, "-o", built], check=True)
        built.replace(output)


class KernelHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [] if system_compiler() else ["ziglang>=0.13"]

    def initialize(self, version: str, build_data: dict) -> None:
        build(ROOT / MODULE, [])
        system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        if sys.platform == "darwin":  # where Python itself may be built for two processors
            system = f"macosx_{platform.mac_ver()[0].split('.')[0]}_0_{platform.machine()}"
        build_data["tag"] = f"cp311-abi3-{system}"
        build_data["pure_python"] = False
        build_data["artifacts"].append(f"/{MODULE}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--output", type=Path, default=ROOT / MODULE)
    arguments, others = parser.parse_known_args()
    build(arguments.output, others)
