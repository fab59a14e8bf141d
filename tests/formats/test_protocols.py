import pytest

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import protocols


@pytest.fixture(autouse=True)
def path(monkeypatch, tmp_path):
    monkeypatch.setenv("VOXELWISE_DATA_DIR", str(tmp_path))
    return protocols.protocols_path()


def test_the_last_used_comes_first_and_none_is_kept_twice():
    assert protocols.read_protocols() == []
    for each in ((0, 50, 800), (0, 12.5, 900), (0, 50, 800), (0, 1000)):
        protocols.remember_protocol(each)
    protocols.forget_protocol((0, 1000))
    assert protocols.read_protocols() == [(0, 50, 800), (0, 12.5, 900)]


def test_version_1_opens_also_as_notepad_saves_it(path):
    text = '{"format_version": 1,\r\n"protocols": [{"b_values": [0, 50, 800]}]}'
    path.write_text(text, "utf-8-sig")
    assert protocols.read_protocols() == [(0, 50, 800)]


@pytest.mark.parametrize(
    "text",
    [
        '{"format_version": 2, "protocols": []}',
        '{"format_version": 1, "protocols": [{"b_values": [0, -5]}]}',
        '{"format_version": 1, "protocols": [3]}',
        '{"format_version": 1, "proto',
    ],
)
def test_a_newer_or_damaged_file_is_named_and_left_alone(path, text):
    path.write_text(text)
    with pytest.raises(InputError, match=r"protocols\.json"):
        protocols.remember_protocol((0, 800))
    assert path.read_text() == text
