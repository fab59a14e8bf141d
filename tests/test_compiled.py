import os
import subprocess
import sys

KERNEL = """
from napari_voxelwise.compiled import kernel
from factor import FACTOR

@kernel("f8(f8)")
def multiply(x):
    return FACTOR * x
"""
PROGRAM = """
from napari_voxelwise import compiled
said = set()
compiled.load("multiplying", progress=lambda fraction, message: said.add(message))
import multiplying
print(multiplying.multiply(2.0), said == {compiled.COMPILING})
"""


def test_kernels_compile_once_and_again_when_a_file_beside_them_changes(tmp_path):
    def run():
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment).split()

    (tmp_path / "multiplying.py").write_text(KERNEL)
    (tmp_path / "factor.py").write_text("FACTOR = 3")
    assert run() == [b"6.0", b"True"]
    assert run() == [b"6.0", b"False"]
    (tmp_path / "factor.py").write_text("FACTOR = 10")
    assert run() == [b"20.0", b"True"]
