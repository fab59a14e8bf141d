"""A map as ordinary MR images, for the viewers that cannot open a Parametric Map."""

import math
from collections.abc import Iterator
from typing import Any

import highdicom
import numpy as np
import pydicom

from napari_voxelwise.formats.dicom.derived import Quantity, Study, decimals, window_top
from napari_voxelwise.geometry import Array

LARGEST = 2**16 - 1


def classic_series(
    study: Study, values: Array, quantity: Quantity, description: str
) -> Iterator[Any]:
    """An image a slice: 16 bits, rescaled to the display unit, and zero outside the fit."""
    shown = np.nan_to_num(values.astype(float), posinf=0, neginf=0).clip(0) * quantity.display_scale
    slope = 10.0 ** math.ceil(math.log10((shown.max() or 1) / LARGEST))
    top = window_top(values * quantity.display_scale)
    series = study.new_series(f"{description} [{quantity.display_unit}]")
    source, placement = study.images[0], study.placement
    measures = placement["pixel_measures"][0]
    for index, position in enumerate(placement["plane_positions"]):
        image: Any = highdicom.base.SOPClass(
            study_instance_uid=source.StudyInstanceUID,
            sop_instance_uid=highdicom.UID(),
            sop_class_uid=pydicom.uid.MRImageStorage,
            instance_number=index + 1,
            modality="MR",
            transfer_syntax_uid=pydicom.uid.ExplicitVRLittleEndian,
            **series,
        )
        image.copy_patient_and_study_information(source)
        image.update(
            {
                "ImageType": ["DERIVED", "SECONDARY", "DIFFUSION_MAP"],
                "DerivationDescription": f"{quantity.code.meaning}; {quantity.model.meaning}",
                "FrameOfReferenceUID": source.FrameOfReferenceUID,
                "PositionReferenceIndicator": "",
                "PatientPosition": source.get("PatientPosition", ""),
                "Laterality": "",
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
                "RescaleSlope": decimals([slope]),
                "RescaleType": "US",
                "WindowCenter": decimals([top / 2]),
                "WindowWidth": decimals([top]),
                "VOILUTFunction": "LINEAR_EXACT",
            }
        )
        stored = np.rint(shown[:, :, index].T / slope).astype(np.uint16)
        image.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
        yield study.named(image)
