"""CPU seconds per voxel of DIPY's kurtosis or ivimfit's three exponentials, on an .npz's curves."""

import json
import sys
import time

import numpy as np

case = np.load(sys.argv[2])
b, signal = case["b"], case["signal"]
if sys.argv[1] == "kurtosis":
    from dipy.core.gradients import gradient_table
    from dipy.reconst.msdki import MeanDiffusionKurtosisModel

    table = gradient_table(b, bvecs=np.tile([1.0, 0, 0], (len(b), 1)))
    fit = MeanDiffusionKurtosisModel(table, bmag=2).fit
else:
    from ivimfit.triexp import fit_triexp_free

    def fit(curves):
        return [fit_triexp_free(b, curve) for curve in curves]


times = []
for _ in range(3):
    start = time.process_time()
    fit(signal)
    times.append(time.process_time() - start)
print(json.dumps(min(times) / len(signal)))
