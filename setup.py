"""Puts the command, its libraries and the start-up hook into the wheel. All else is in pyproject.toml.

The binaries are built by cargo, or taken from the folder that ROCM_OTEL_BINARIES names. If that is
empty, the wheel has only the Python package.
"""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from setuptools import setup
from setuptools.command.install import install

ROOT = Path(__file__).resolve().parent


def binaries() -> Path | None:
    if (named := os.environ.get("ROCM_OTEL_BINARIES")) is not None:
        return Path(named) if named else None
    if shutil.which("cargo") is None:
        raise SystemExit(
            "rocm-otel is built by Rust 1.88 or later, and `cargo` is not on PATH. "
            "With ROCM_OTEL_BINARIES set to nothing, only the Python package is installed."
        )
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
    command = ["cargo", "build", "--release", "--locked", "--target-dir", str(target)]
    subprocess.run(command, cwd=ROOT, env={**os.environ, "ROCM_OTEL_EMBED": ""}, check=True)
    return ROOT / target / "release"


class Install(install):
    def run(self) -> None:
        super().run()
        shutil.copy(ROOT / "python" / "src" / "rocm_otel.pth", str(self.install_lib))
        if (source := binaries()) is None:
            return
        # A script in front of the command would change the signals that it hands on.
        scripts, libraries = Path(str(self.install_scripts)), Path(str(self.install_data), "lib", "rocm-otel")
        files = {"rocm-otel": scripts, "librocm_otel.so": libraries, "librocm_otel_sdk.so": libraries}
        for name, folder in files.items():
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / name, folder)


setup(cmdclass={"install": Install}, options={"bdist_wheel": {"py_limited_api": "cp39"}})
