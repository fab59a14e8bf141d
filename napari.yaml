name: napari-voxelwise
display_name: Voxelwise
categories: ["Image Processing", "Measurement", "Annotation", "IO"]
contributions:
  commands:
    - id: napari-voxelwise.scoring
      title: MRSI scoring
      python_name: napari_voxelwise.gui.scoring.widget:ScoringWidget
    - id: napari-voxelwise.read_study
      title: Open an MRSI study
      python_name: napari_voxelwise.gui.scoring.launch:get_reader
    - id: napari-voxelwise.sample_study
      title: Open the simulated MRSI study
      python_name: napari_voxelwise.gui.scoring.launch:open_sample
  widgets:
    - command: napari-voxelwise.scoring
      display_name: MRSI scoring
  readers:
    - command: napari-voxelwise.read_study
      filename_patterns: ["*.mrsistudy"]
  sample_data:
    - command: napari-voxelwise.sample_study
      key: prostate-mrsi
      display_name: Prostate MRSI study (simulated)
