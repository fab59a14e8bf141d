"""Time every feature: `python -m benchmarks`. It takes 20 to 35 minutes, and needs uv."""

import platform
import subprocess
import sys

from napari_voxelwise.parallel import thread_count

TOPICS = [
    "ivim_speed",
    "signal_models speed",
    "ivim_scaling",
    "stan_speed",
    "commands",
    "loading",
    "window",
    "window scoring",
    "fitting_widget",
    "gestures",
    "review",
    "roi_estimates speed",
    "motion speed",
    "visits speed",
    "spectra speed",
    "scoring",
    "readers speed",
]

print(f"# {platform.platform()}, {thread_count(None)} cores, Python {platform.python_version()}")
# Each in a process of its own, so that none warms another's imports.
failed = [
    topic
    for topic in TOPICS
    if subprocess.call([sys.executable, "-m", *f"benchmarks.{topic}".split()])
]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
