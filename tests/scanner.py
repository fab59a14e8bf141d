"""DICOM as each vendor writes it, made with pydicom from a known signal."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from scipy.spatial.transform import Rotation

B_VALUES = (0, 10, 25, 50, 100, 200, 800)
STUDY, FRAME = uid.generate_uid(), uid.generate_uid()
MAKERS = {
    "siemens": "SIEMENS",
    "ge": "GE MEDICAL SYSTEMS",
    "philips": "Philips Medical Systems",
    "canon": "CANON_MEC",
    "uih": "UIH",
}


@dataclass
class Truth:
    """An oblique series with oblong pixels, in which no two voxels or volumes are alike."""

    signal: np.ndarray
    b_values: tuple
    lps: np.ndarray

    @classmethod
    def make(cls, shape=(12, 10, 5), b_values=B_VALUES, seed=0):
        s0 = np.random.default_rng(seed).integers(1000, 4000, (*shape, 1))
        b = np.array(b_values)
        lps = np.eye(4)
        lps[:3, :3] = Rotation.from_euler("xyz", [15, -10, 5], True).as_matrix() * [1.5, 2, 4]
        lps[:3, 3] = [-20, 30, 7]
        signal = np.rint(s0 * (0.2 * np.exp(-0.021 * b) + 0.8 * np.exp(-0.001 * b)))
        return cls(signal, tuple(b_values), lps)

    @property
    def affine(self):
        return np.diag([-1, -1, 1, 1]) @ self.lps

    @property
    def orientation(self):
        return decimals([*self.lps[:3, 0] / 1.5, *self.lps[:3, 1] / 2])

    def position(self, plane, column=0, row=0):
        return decimals((self.lps @ [column, row, plane, 1])[:3])

    def only(self, volume):
        return Truth(self.signal[..., [volume]], (self.b_values[volume],), self.lps)


def decimals(values):
    return [f"{value:.6f}" for value in values]


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def private(dataset, group, creator, *elements):
    block = dataset.private_block(group, creator, create=True)
    for element in elements:
        block.add_new(*element)


def values_at(series, truth):
    """The series' voxels at the true voxels' places in the world."""
    index = np.indices(truth.signal.shape[:3]).reshape(3, -1)
    to_series = np.linalg.inv(series.affine) @ truth.affine
    found = to_series[:3, :3] @ index + to_series[:3, 3:]
    assert np.abs(found - np.rint(found)).max() < 0.01
    assert found.min() > -0.5
    return series.signal[tuple(np.rint(found).astype(int))].reshape(*truth.signal.shape[:3], -1)


def assert_true(series, truth):
    assert series.b_values.tolist() == list(truth.b_values)
    np.testing.assert_allclose(values_at(series, truth), truth.signal, rtol=1e-6)


def _image(truth, vendor, series, instance, pixels):
    image = item(
        SOPClassUID=uid.MRImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        StudyInstanceUID=STUDY,
        SeriesInstanceUID=series,
        FrameOfReferenceUID=FRAME,
        PatientName="Zzyzx^Quentin",
        PatientID="70707070",
        Modality="MR",
        Manufacturer=MAKERS[vendor],
        ImageType=["ORIGINAL", "PRIMARY", "DIFFUSION", "NONE"],
        ScanningSequence="EP",
        SeriesNumber=6,
        SeriesDescription="ivim",
        InstanceNumber=instance,
        EchoTime=63,
        RepetitionTime=2700,
        SliceThickness=3.5,
        SpacingBetweenSlices=4,
        PixelSpacing=[2, 1.5],
        ImageOrientationPatient=truth.orientation,
    )
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    image.set_pixel_data(np.rint(pixels).astype(np.uint16), "MONOCHROME2", 16)
    return image


def classic(truth, vendor="siemens"):
    """A file a slice, with b in the vendor's private attribute only, and no direction."""
    series, images = uid.generate_uid(), []
    for volume, b in enumerate(truth.b_values):
        for plane in range(truth.signal.shape[2]):
            pixels = truth.signal[:, :, plane, volume].T
            slope, scale = 2 + plane, 1 + volume
            if vendor == "philips":
                pixels = pixels * scale - 10
            image = _image(truth, vendor, series, len(images) + 1, pixels)
            image.ImagePositionPatient = truth.position(plane)
            if vendor == "siemens":
                image.ImageType = ["DERIVED", "PRIMARY", "DIFFUSION", "TRACEW"]
                image.SequenceName = f"*ep_b{b}t"
                private(
                    image, 0x19, "SIEMENS MR HEADER", (0x0C, "IS", b), (0x0D, "CS", "ISOTROPIC")
                )
            elif vendor == "ge":
                private(image, 0x43, "GEMS_PARM_01", (0x39, "IS", [b and 10**9 + b, 8, 0, 0]))
            elif vendor == "philips":
                image.RescaleSlope, image.RescaleIntercept = slope, 10 * slope
                private(image, 0x2001, "Philips Imaging DD 001", (0x03, "FL", b))
                private(image, 0x2005, "Philips MR Imaging DD 001", (0x0E, "FL", scale))
            elif vendor == "uih":
                private(image, 0x65, "Image Private Header", (0x09, "FD", b))
            elif b:
                image.DiffusionBValue = b
            images.append(image)
    return images


def _tiled(slices, down, across):
    columns, rows, count = slices.shape
    tiles = np.zeros((down * across, rows, columns))
    tiles[:count] = slices.T
    return tiles.reshape(down, across, rows, columns).swapaxes(1, 2).reshape(down * rows, -1)


def _csa(**fields):
    data = b"SV10\4\3\2\1" + struct.pack("<2I", len(fields), 77)
    for name, values in fields.items():
        data += struct.pack("<64si4s3i", name.encode(), len(values), b"FD", 4, len(values), 77)
        for value in values:
            data += struct.pack("<4i", 16, 16, 77, 16) + str(value).encode().ljust(16, b"\0")
    return data


def mosaic(truth, descending=False):
    columns, rows, count = truth.signal.shape[:3]
    across, series, images = math.ceil(math.sqrt(count)), uid.generate_uid(), []
    step = -1 if descending else 1
    for volume, b in enumerate(truth.b_values):
        pixels = _tiled(truth.signal[:, :, ::step, volume], across, across)
        image = _image(truth, "siemens", series, volume + 1, pixels)
        image.ImageType = [*image.ImageType, "MOSAIC"]
        margins = (1 - across) * columns / 2, (1 - across) * rows / 2
        image.ImagePositionPatient = truth.position(count - 1 if descending else 0, *margins)
        private(image, 0x19, "SIEMENS MR HEADER", (0x0A, "US", count), (0x0C, "IS", b))
        normal = decimals(step * truth.lps[:3, 2] / 4)
        csa = _csa(NumberOfImagesInMosaic=[count], SliceNormalVector=normal)
        private(image, 0x29, "SIEMENS CSA HEADER", (0x10, "OB", csa))
        images.append(image)
    return images


def uih_grid(truth):
    count = truth.signal.shape[2]
    across, series, images = math.ceil(math.sqrt(count)), uid.generate_uid(), []
    for volume, b in enumerate(truth.b_values):
        pixels = _tiled(truth.signal[..., volume], math.ceil(count / across), across)
        image = _image(truth, "uih", series, volume + 1, pixels)
        tiles = [item(ImagePositionPatient=truth.position(plane)) for plane in range(count)]
        elements = (0x09, "FD", b), (0x50, "DS", count), (0x51, "SQ", tiles)
        private(image, 0x65, "Image Private Header", *elements)
        images.append(image)
    return images


def enhanced(truth, file_per_volume=False):
    """One file for the series, as Philips writes it, or one a volume, as Siemens XA does."""
    series, images = uid.generate_uid(), []
    volumes = list(range(len(truth.b_values)))
    for group in [[volume] for volume in volumes] if file_per_volume else [volumes]:
        places = [(plane, volume) for plane in range(truth.signal.shape[2]) for volume in group]
        pixels = np.stack([truth.signal[:, :, plane, volume].T for plane, volume in places])
        image = _image(
            truth, "siemens" if file_per_volume else "philips", series, group[0] + 1, pixels
        )
        image.SOPClassUID = uid.EnhancedMRImageStorage
        del image.PixelSpacing, image.ImageOrientationPatient, image.EchoTime
        image.SharedFunctionalGroupsSequence = [item(MREchoSequence=[item(EffectiveEchoTime=63)])]
        image.PerFrameFunctionalGroupsSequence = [
            item(
                MRDiffusionSequence=[item(DiffusionBValue=truth.b_values[volume])],
                PlanePositionSequence=[item(ImagePositionPatient=truth.position(plane))],
                PlaneOrientationSequence=[item(ImageOrientationPatient=truth.orientation)],
                PixelMeasuresSequence=[item(PixelSpacing=[2, 1.5], SliceThickness=3.5)],
            )
            for plane, volume in places
        ]
        image["PerFrameFunctionalGroupsSequence"].is_undefined_length = file_per_volume
        for frame in image.PerFrameFunctionalGroupsSequence:
            frame.is_undefined_length_sequence_item = file_per_volume
        images.append(image)
    return images


def changed(images, **values):
    for image in images:
        image.update(values)
    return images


def anatomy(truth, **values):
    """A T2 of the first volume's pixels."""
    images = classic(truth.only(0), "canon")
    described = {"SeriesNumber": 3, "SeriesDescription": "t2_tse_tra", "EchoTime": 100}
    return changed(images, **described | values)


def save(folder, images, prefix="im"):
    """Under names whose order says nothing of the slices'."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for image, number in zip(
        images, np.random.default_rng(0).permutation(len(images)), strict=True
    ):
        image.filename = folder / f"{prefix}{number}.dcm"
        pydicom.dcmwrite(image.filename, image, enforce_file_format=True)
    return folder
