"""The IVIM peers, each in an environment of its own."""

import nibabel as nib
import numpy as np

from benchmarks.harness import run_peer


def write_case(folder, series, mask):
    folder.mkdir(parents=True)
    nib.save(nib.Nifti1Image(series.signal, series.affine), folder / "dwi.nii")
    nib.save(nib.Nifti1Image(mask.astype(np.uint8), series.affine), folder / "mask.nii")
    np.savetxt(folder / "dwi.bval", series.b_values[None], fmt="%g")
    return folder


def osipy(folder):
    return run_peer("osipy_fit", ["osipy==0.1.4"], folder, python="3.12")


def ivim_mri(method, *folders):
    """`method` is seg, bayes, spatial, or mppca: DIPY's denoising and then seg."""
    return run_peer("ivim_mri", ["ivim-mri==1.0.1", "dipy==1.12.1", "numpy<2"], method, *folders)
