"""The built-in numba engine. It counts b in 1000 s/mm2 and diffusivities in 0.001 mm2/s."""
