"""Fit FOLDER/dwi.nii with ivim-mri, for each FOLDER after the method's name.

Prints the CPU seconds of each, and leaves D, f and D* in our convention in FOLDER/METHOD.npy.
"""

import json
import sys
import time

import nibabel as nib
import numpy as np
from dipy.denoise.localpca import mppca
from ivim import fit


def denoise(folder):
    image = nib.load(f"{folder}/dwi.nii")
    clean = mppca(image.get_fdata(), patch_radius=np.array([2, 2, 0]), suppress_warning=True)
    nib.save(nib.Nifti1Image(clean, image.affine), f"{folder}/denoised.nii")
    return f"{folder}/denoised.nii"


def run(method, folder):
    start = time.process_time()
    image = denoise(folder) if method == "mppca" else f"{folder}/dwi.nii"
    given = (image, f"{folder}/dwi.bval", "diffusive")
    files = {"roi_file": f"{folder}/mask.nii", "outbase": f"{folder}/{method}"}
    if method in ("seg", "mppca"):
        fit.seg(*given, bthr=200, **files)
    else:
        fit.bayes(*given, n=2000, burns=1000, spatial_prior=method == "spatial", **files)
    seconds = time.process_time() - start
    d, f, fast = (
        nib.load(f"{folder}/{method}_{p}.nii.gz").get_fdata() for p in ("D", "f", "Dstar")
    )
    # Its fast rate is Dstar plus the diffusivity of blood.
    np.save(f"{folder}/{method}.npy", [d, f, fast + 1.75e-3 - d])
    return seconds


print(json.dumps([run(sys.argv[1], folder) for folder in sys.argv[2:]]))
