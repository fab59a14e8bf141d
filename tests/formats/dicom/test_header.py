import pydicom
import pytest
import scanner
from hypothesis import given
from hypothesis import strategies as st

from napari_voxelwise import InputError
from napari_voxelwise.formats.detect.series import find_candidates
from napari_voxelwise.formats.dicom import header as tags
from napari_voxelwise.formats.dicom.header import numbers, read_header, text
from napari_voxelwise.progress import silent


def test_public_files_read_as_pydicom_reads_them(shared_data):
    for folder in shared_data.glob("dwi/*/dicom"):
        path = max(folder.iterdir())
        header, dataset = read_header(path), pydicom.dcmread(path)
        assert text(header.elements, tags.SERIES) == dataset.SeriesInstanceUID
        assert numbers(header.elements, tags.POSITION) == tuple(
            dataset.get("ImagePositionPatient", ())
        )
        assert len(header.elements.get(tags.FRAME_GROUPS, ())) == dataset.get("NumberOfFrames", 0)
        if header.pixels:
            offset, length = header.pixels
            assert path.read_bytes()[offset : offset + length] == dataset.PixelData


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    images = scanner.enhanced(scanner.Truth.make((3, 2, 2), (500,)), file_per_volume=True)
    scanner.save(tmp_path_factory.mktemp("header"), images)
    return images[0].filename, images[0].filename.read_bytes()


def test_a_file_cut_anywhere_is_refused(sample):
    path, whole = sample
    for length in range(0, len(whole), 3):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=path.name):
            find_candidates(path.parent)


@given(st.dictionaries(st.integers(132, 1400), st.integers(0, 255), min_size=1, max_size=4))
def test_damaged_bytes_are_read_or_refused(sample, damage):
    path, whole = sample
    path.write_bytes(bytes(damage.get(place, byte) for place, byte in enumerate(whole)))
    try:
        candidate = find_candidates(path.parent)[0]
        image = candidate.read(silent)
    except InputError:
        return
    assert image.data.shape[3] == len(candidate.volumes)
