"""Set-up shared by `start` and `test`. It needs nothing but Python's standard library."""

import hashlib
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
WITH_WHEELS = [(3, 11), (3, 12), (3, 13)]
# Debian's names. Qt's wheels bring all they need on Windows and macOS.
QT_LIBRARIES = [
    "libdbus-1-3",
    "libegl1",
    "libfontconfig1",
    "libgl1",
    "libgl1-mesa-dri",
    "libglib2.0-0",
    "libxcb-cursor0",
    "libxcb-icccm4",
    "libxcb-keysyms1",
    "libxcb-shape0",
    "libxkbcommon-x11-0",
]


def run(*command):
    """Run a command, and exit with its status if it fails."""
    if status := subprocess.call([str(word) for word in command]):
        sys.exit(status)


def prepare(extras, system_packages=()):
    """Install the project with these extras into .venv, unless that is done already."""
    if problem := unsupported(sys.platform, sysconfig.get_platform(), sys.version_info[:2]):
        sys.exit(problem)
    debian_splits_venv = [] if importlib.util.find_spec("ensurepip") else ["python3-venv"]
    _install_system([*QT_LIBRARIES, *debian_splits_venv, *system_packages])
    recipe = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    digest = hashlib.sha256(recipe + bytes(ROOT)).hexdigest()[:16]
    stamps = [VENV / f"installed-{extra}-{digest}" for extra in extras]
    if all(stamp.exists() for stamp in stamps):
        return
    print("Installing into .venv. This takes a few minutes, once.", flush=True)
    run(sys.executable, "-m", "venv", VENV)
    _install_project(extras)
    # pip leaves this out for an editable project, and not every Python may store bytecode itself.
    run(PROGRAMS / "python", "-m", "compileall", "-q", ROOT / "src")
    for stamp in stamps:
        stamp.touch()


def unsupported(system, build, version):
    """Which Python to use instead, if some dependency has no wheels for this one."""
    advice = "Install the 64-bit Python 3.13 from python.org, and run this script with it"
    if system == "win32" and (build != "win-amd64" or version not in WITH_WHEELS):
        return (
            f"On Windows this needs Python 3.11 to 3.13 for x64. {advice}: py -3.13 scripts/start"
        )
    if system == "darwin" and version not in WITH_WHEELS:
        return f"On macOS this needs Python 3.11 to 3.13. {advice}: python3.13 scripts/start"
    return "napari-voxelwise needs Python 3.11 or newer." if version < (3, 11) else None


def _install_project(extras):
    """The tested versions or, on Intel Macs and before macOS 14, the newest that have wheels."""
    pip = [PROGRAMS / "python", "-m", "pip", "install", "--quiet"]
    pip += ["-e", f"{ROOT}[{','.join(extras)}]"]
    if sys.platform != "linux":  # where few have a compiler
        pip += ["--only-binary", ":all:"]
    if sys.platform == "darwin":
        release, _, machine = platform.mac_ver()
        if machine != "arm64" or int(release.split(".")[0]) < 14:
            run(*pip)
            return
    run(*pip, "-c", ROOT / "constraints.txt")


def _install_system(packages):
    if not shutil.which("apt-get"):
        return
    fields = "--showformat=${db:Status-Status} ${Package} ${Provides}\n"
    listing = subprocess.check_output(["dpkg-query", "--show", fields], text=True)
    lines = [line.replace(",", " ").split() for line in listing.splitlines()]
    present = {name for status, *names in lines if status == "installed" for name in names}
    if missing := [name for name in packages if name not in present]:
        print("Installing system packages:", *missing, flush=True)
        as_root = [] if os.geteuid() == 0 else ["sudo"]
        apt = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        run(*apt, "update")
        run(*apt, "install", "--yes", "--no-install-recommends", *missing)
