import os
import subprocess
import sys

SOURCES = {
    "__init__.py": "",
    "kernels/multiplying.py": """
from napari_voxelwise.compiled import kernel
from toy import helpers

@kernel("f8(f8)")
def multiply(x):
    return helpers.scaled(x)
""",
    "kernels/beside.py": "UNUSED = 1",
    "helpers.py": """
import numba
from toy.constants import FACTOR
from toy.overloads import shifted

@numba.njit
def scaled(x):
    return shifted(FACTOR * x)

def unused():
    return 1
""",
    "constants.py": "FACTOR = 3\nOTHER = 1",
    "overloads.py": """
from numba.extending import overload

def shifted(x): ...

@overload(shifted)
def _(x):
    return lambda x: x + 0
""",
}
PROGRAM = """
from napari_voxelwise import compiled
said = set()
compiled.load("toy.kernels.multiplying", progress=lambda fraction, message: said.add(message))
from toy.kernels.multiplying import multiply
print(multiply(2.0), said == {compiled.COMPILING})
"""
DIGESTS = """
from napari_voxelwise import compiled, ivim
for kernels in compiled._pending.values():
    print([compiled._Dependencies(each).digest for each, _ in kernels])
"""


def test_a_kernel_compiles_again_when_what_it_calls_changes_and_only_then(tmp_path):
    def run(*edits):
        for name, old, new in edits:
            path = tmp_path / "toy" / name
            path.write_text(path.read_text().replace(old, new))
        paths = os.pathsep.join([str(tmp_path), *sys.path])
        environment = os.environ | {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment).split()

    (tmp_path / "toy/kernels").mkdir(parents=True)
    for name, text in SOURCES.items():
        (tmp_path / "toy" / name).write_text(text)
    assert run() == [b"6.0", b"True"]
    unrelated = [(name, "1", "2") for name in ("kernels/beside.py", "helpers.py", "constants.py")]
    assert run(*unrelated) == [b"6.0", b"False"]
    assert run(("constants.py", "3", "10")) == [b"20.0", b"True"]
    assert run(("overloads.py", "+ 0", "+ 5")) == [b"25.0", b"True"]


def test_our_kernels_have_the_same_digests_in_every_process():
    printed = [
        subprocess.check_output(
            [sys.executable, "-c", DIGESTS], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    ]
    assert printed[0] == printed[1] != b""
