name: napari-voxelwise
display_name: Voxelwise
categories: ["Image Processing", "Measurement", "Annotation", "IO"]
contributions: {}
