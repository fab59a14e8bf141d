"""Maps and ROIs as DICOM, in the study and frame of reference of the images they came from."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import highdicom
import numpy as np
import pydicom
from pydicom.sr.coding import Code
from pydicom.valuerep import DS

from napari_voxelwise import __version__, geometry
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.records import LPS_TO_RAS, DicomSource
from napari_voxelwise.formats.dicom.frames import patient_key
from napari_voxelwise.formats.dicom.packed import Unpacker
from napari_voxelwise.geometry import Array, Roi

EQUIPMENT = {
    "manufacturer": "napari-voxelwise",
    "manufacturer_model_name": "napari-voxelwise",
    "software_versions": __version__,
    "device_serial_number": "0",
}
# These must be present, if only empty. Anonymisers delete them, or leave what does not match.
MAY_BE_EMPTY = {
    "PatientSex": "[MFO]",
    "StudyTime": r"\d{2,6}(\.\d+)?",
    **dict.fromkeys(["PatientBirthDate", "StudyDate"], r"[12]\d{3}(0[1-9]|1[0-2])(?!00)[0-3]\d"),
    **dict.fromkeys(
        ["PatientID", "AccessionNumber", "StudyID", "PositionReferenceIndicator"], ".*"
    ),
    "ReferringPhysicianName": r".*\^.*",
}
# Where the numbers of each kind of series start.
MR_IMAGES, PARAMETRIC_MAP, SEGMENTATION, OTHER = 0, 20, 40, 60
LARGEST = 2**16 - 1
TISSUE = Code("85756007", "SCT", "Tissue")


@dataclass(frozen=True)
class Quantity:
    """What a map measures. Its values are in `unit`, and seldom or never above `high`."""

    label: str
    code: Code
    unit: Code
    model: Code
    high: float


class SourceStudy:
    """Makes new series beside the images of `source`, on their grid `affine`.

    Results with different values of `fit_number`, from 0 to 99, get different series numbers.
    """

    def __init__(self, source: DicomSource, affine: Array, fit_number: int = 0) -> None:
        self.source = source
        self.to_lps = LPS_TO_RAS @ affine
        self._fit_number = fit_number
        self._counts: Counter[int] = Counter()
        self._name = ""

    @cached_property
    def images(self) -> list[Any]:
        """The headers of the files that hold the first volume, mended as highdicom needs."""
        images = []
        frame_of_reference = self.source.frame_of_reference or highdicom.UID()
        study = self.source.study or highdicom.UID()
        series = next(iter(self.source.series), "") or highdicom.UID()
        with Unpacker() as unpacker:
            paths = dict.fromkeys(path for path, _ in self.source.slices)
            read = {path: unpacker.read_dataset(path, stop_before_pixels=True) for path in paths}
        for path, image in read.items():
            self._name = str(image.get("PatientName", ""))
            patient = patient_key(image.get("PatientID", ""), self._name)
            self.source.refuse_other(path.name, patient, image.get("FrameOfReferenceUID", ""))
            image.PatientName = "^"
            for keyword, valid in MAY_BE_EMPTY.items():
                if not re.fullmatch(valid, str(image.setdefault(keyword, "").value or "")):
                    image[keyword].value = ""
            if not re.fullmatch(r"\d{3}[DWMY]", str(image.get("PatientAge"))):
                image.pop("PatientAge", None)
            image.FrameOfReferenceUID = frame_of_reference
            image.StudyInstanceUID, image.SeriesInstanceUID = study, series
            self._unify_geometry(image)
            images.append(image)
        return images

    def named(self, result: Any) -> Any:
        """The name goes in last, because highdicom prints any that it finds oddly formed."""
        result.add_new("PatientName", "PN", self._name)  # the element there is the source's
        return result

    def _unify_geometry(self, image: Any) -> None:
        """highdicom wants one exact orientation, and finds it only in the shared group."""
        measures, orientation = (
            self.placement["pixel_measures"],
            self.placement["plane_orientation"],
        )
        if "PerFrameFunctionalGroupsSequence" in image:
            shared = image.setdefault("SharedFunctionalGroupsSequence", [pydicom.Dataset()])[0]
            shared.PixelMeasuresSequence = measures
            shared.PlaneOrientationSequence = orientation
        else:
            image.update(measures[0])
            image.update(orientation[0])
            image.setdefault("ImagePositionPatient", decimals(self.to_lps[:3, 3]))

    @cached_property
    def placement(self) -> dict[str, Any]:
        across, down, between = geometry.voxel_size(self.to_lps)
        orientation = [*self.to_lps[:3, 0] / across, *self.to_lps[:3, 1] / down]
        slices = np.arange(len(self.source.slices))
        positions = self.to_lps[:3, 3] + slices[:, None] * self.to_lps[:3, 2]
        return {
            "pixel_measures": highdicom.PixelMeasuresSequence(
                decimals([down, across]), *decimals([between, between])
            ),
            "plane_orientation": highdicom.PlaneOrientationSequence(
                "PATIENT", decimals(orientation)
            ),
            "plane_positions": [
                highdicom.PlanePositionSequence("PATIENT", decimals(each)) for each in positions
            ],
        }

    def new_series(self, description: str, kind: int = OTHER) -> dict[str, Any]:
        """Numbered after the source: fit 3 of series 6 gives 60301, 60302 and so on."""
        self._counts[kind] += 1
        source = abs(int(self.images[0].get("SeriesNumber") or 1)) % 200_000
        number = 10_000 * source + 100 * self._fit_number + kind + self._counts[kind]
        return EQUIPMENT | {
            "series_instance_uid": highdicom.UID(),
            "series_number": number,
            "series_description": short_text(description),
            "specific_character_set": "ISO_IR 192",
        }

    def parametric_map(self, values: Array, quantity: Quantity, description: str) -> Any:
        """Float32 in the stored unit; NaN stays NaN."""
        mapping = _mapping(quantity, (0.0, float(np.nanmax(values, initial=1))), 1)
        top = window_top(values)
        result = highdicom.pm.ParametricMap(
            self.images,
            np.ascontiguousarray(values.T, np.float32),
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            contains_recognizable_visual_features=False,
            real_world_value_mappings=[mapping],
            voi_lut_transformations=[
                highdicom.VOILUTTransformation(top / 2, top, voi_lut_function="LINEAR_EXACT")
            ],
            **self.placement,
            **self.new_series(description, PARAMETRIC_MAP),
        )
        result.Laterality = ""
        return self.named(result)

    def segmentation(self, rois: Sequence[Roi]) -> Any:
        """Binary segments, which may overlap."""
        if not any(roi.mask.any() for roi in rois):
            raise InputError("There is no ROI to write as a DICOM SEG.")
        descriptions = [
            highdicom.seg.SegmentDescription(
                number,
                short_text(roi.name) or f"ROI {number}",
                TISSUE,
                TISSUE,
                "MANUAL",
                display_color=highdicom.color.CIELabColor.from_string(roi.colour)
                if roi.colour
                else None,
            )
            for number, roi in enumerate(rois, 1)
        ]
        result = highdicom.seg.Segmentation(
            self.images,
            np.stack([roi.mask.T for roi in rois], axis=-1),
            "BINARY",
            descriptions,
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            content_label="ROIS",
            **self.placement,
            **self.new_series("IVIM ROIs", SEGMENTATION),
        )
        return self.named(result)


def decimals(values: Any) -> list[Any]:
    """DICOM allows a decimal 16 characters."""
    return [DS(f"{value:.9g}") for value in values]


def short_text(text: str) -> str:
    """DICOM allows a label 64 bytes, with no backslash or control character."""
    plain = "".join(filter(str.isprintable, text.replace("\\", "/")))
    return plain.encode()[:64].decode(errors="ignore").strip()


def window_top(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return float(np.percentile(finite, 98) if finite.size else 0) or 1.0


def _mapping(quantity: Quantity, stored_range: tuple[float, float], slope: float) -> Any:
    """From stored values to the coded quantity."""
    mapping = highdicom.pm.RealWorldValueMapping(
        lut_label=quantity.label,
        lut_explanation=quantity.code.meaning,
        unit=quantity.unit,
        value_range=stored_range,
        slope=slope,
        intercept=0,
        quantity_definition=quantity.code,
    )
    method = Code("370129005", "SCT", "Measurement Method")
    mapping.QuantityDefinitionSequence.append(highdicom.sr.CodeContentItem(method, quantity.model))
    for item in mapping.QuantityDefinitionSequence:
        item.pop("RelationshipType", None)
    return mapping


def classic_series(
    study: SourceStudy, values: Array, quantity: Quantity, description: str
) -> Iterator[Any]:
    """A map as ordinary MR images, for the viewers that cannot open a Parametric Map.

    Viewers round rescaled values to whole numbers. So, as a scanner does for ADC, this stores the
    map times a power of ten with no rescaling, and names the unit. It is zero outside the fit.
    """
    finite = np.nan_to_num(values.astype(float), posinf=0, neginf=0).clip(0)
    power = min(math.floor(math.log10(LARGEST / max(quantity.high, finite.max()))), 6)
    top = max(round(window_top(values) * 10.0**power), 2)
    unit = f"1e{-power} {quantity.unit.value}".removesuffix(" 1")
    # The unit must outlast a description that is cut to length.
    series = study.new_series(f"{short_text(description)[:48]} [{unit}]", MR_IMAGES)
    mapping = _mapping(quantity, (0, LARGEST), 10.0**-power)
    source, placement = study.images[0], study.placement
    measures = placement["pixel_measures"][0]
    for index, position in enumerate(placement["plane_positions"]):
        image = _derived_image(study, series, pydicom.uid.MRImageStorage, index)
        image.update(
            {
                "ImageType": ["DERIVED", "SECONDARY", "DIFFUSION_MAP"],
                "DerivationDescription": f"{quantity.code.meaning}; {quantity.model.meaning}",
                "PatientPosition": source.get("PatientPosition", ""),
                "ScanningSequence": "EP",
                "SequenceVariant": "NONE",
                **dict.fromkeys(
                    ["ScanOptions", "MRAcquisitionType", "EchoTime", "EchoTrainLength"]
                ),
                "ImagePositionPatient": position[0].ImagePositionPatient,
                "ImageOrientationPatient": placement["plane_orientation"][
                    0
                ].ImageOrientationPatient,
                "PixelSpacing": measures.PixelSpacing,
                "SliceThickness": measures.SliceThickness,
                "RescaleIntercept": 0,
                "RescaleSlope": 1,
                "RescaleType": "US",
                "RealWorldValueMappingSequence": [mapping],
                "WindowCenter": decimals([top / 2]),
                "WindowWidth": top,
            }
        )
        stored = np.rint(finite[:, :, index].T * 10.0**power).astype(np.uint16)
        image.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
        yield study.named(image)


def colour_series(
    study: SourceStudy, frames: Iterable[Array], affine: Array, description: str
) -> Iterator[Any]:
    """Pictures (rows, columns, 3) of bytes as Secondary Capture images that know their place.

    `affine` takes (column, row, picture) to the patient's millimetres.
    """
    series, to_lps = study.new_series(description), LPS_TO_RAS @ affine
    for index, frame in enumerate(frames):
        image = _derived_image(study, series, pydicom.uid.SecondaryCaptureImageStorage, index)
        across, down, between = geometry.voxel_size(to_lps)
        image.update(
            {
                "ImageType": ["DERIVED", "SECONDARY"],
                "ConversionType": "WSD",
                "BurnedInAnnotation": "NO",  # which is to say, none that identifies the patient
                "PatientOrientation": "",
                "ImagePositionPatient": decimals((to_lps @ [0, 0, index, 1])[:3]),
                "ImageOrientationPatient": decimals(
                    [*to_lps[:3, 0] / across, *to_lps[:3, 1] / down]
                ),
                "PixelSpacing": decimals([down, across]),
                "SliceThickness": decimals([between]),
            }
        )
        image.set_pixel_data(frame, "RGB", 8, generate_instance_uid=False)
        yield study.named(image)


def _derived_image(study: SourceStudy, series: dict[str, Any], sop_class: str, index: int) -> Any:
    source = study.images[0]
    image: Any = highdicom.base.SOPClass(
        study_instance_uid=source.StudyInstanceUID,
        sop_instance_uid=highdicom.UID(),
        sop_class_uid=sop_class,
        instance_number=index + 1,
        modality="MR",
        transfer_syntax_uid=pydicom.uid.ExplicitVRLittleEndian,
        **series,
    )
    image.copy_patient_and_study_information(source)
    image.FrameOfReferenceUID = source.FrameOfReferenceUID
    image.PositionReferenceIndicator = image.Laterality = ""
    return image
