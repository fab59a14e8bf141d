"""CPU seconds of osipy's full fit of FOLDER/dwi.nii."""

import json
import sys
import time

import nibabel as nib
import numpy as np
from osipy.common.backend.config import GPUConfig, set_backend
from osipy.ivim.fitting.estimators import FittingMethod, fit_ivim

set_backend(GPUConfig(force_cpu=True, n_workers=1))
signal = nib.load(f"{sys.argv[1]}/dwi.nii").get_fdata()
b_values = np.loadtxt(f"{sys.argv[1]}/dwi.bval")
times = []
for _ in range(3):
    start = time.process_time()
    fit_ivim(signal, b_values, method=FittingMethod.FULL)
    times.append(time.process_time() - start)
print(json.dumps(min(times)))
