name: napari-voxelwise
# napari names a dock after this from its menu, and after `name` from Python. If the two differ,
# the menu opens a second copy of a widget that a sample or a dropped file has opened.
display_name: napari-voxelwise
categories: ["Image Processing", "Measurement", "Annotation", "IO"]
contributions:
  commands:
    - id: napari-voxelwise.fitting
      title: IVIM fitting
      python_name: napari_voxelwise.gui.ivim.widget:FittingWidget
    - id: napari-voxelwise.read_series
      title: Open a diffusion series, a mask, anatomy or saved work
      python_name: napari_voxelwise.gui.plugin:get_reader
    - id: napari-voxelwise.write_layers
      title: Save as NIfTI on the source's grid
      python_name: napari_voxelwise.gui.ivim.layers.convert:write_layers
    - id: napari-voxelwise.sample_abdomen
      title: Open the simulated abdomen
      python_name: napari_voxelwise.gui.plugin:abdomen
    - id: napari-voxelwise.sample_head_neck
      title: Open the head-and-neck phantom
      python_name: napari_voxelwise.gui.plugin:head_neck
    - id: napari-voxelwise.sample_pelvis
      title: Open the pelvis phantom
      python_name: napari_voxelwise.gui.plugin:pelvis
    - id: napari-voxelwise.scoring
      title: MRSI scoring
      python_name: napari_voxelwise.gui.mrsi.widget:ScoringWidget
    - id: napari-voxelwise.read_study
      title: Open an MRSI study, or spectra
      python_name: napari_voxelwise.gui.plugin:get_study_reader
    - id: napari-voxelwise.sample_study
      title: Open the simulated MRSI study
      python_name: napari_voxelwise.gui.plugin:open_sample
  widgets:
    - command: napari-voxelwise.fitting
      display_name: IVIM fitting
    - command: napari-voxelwise.scoring
      display_name: MRSI scoring
  writers:
    - command: napari-voxelwise.write_layers
      display_name: NIfTI on the source's grid
      layer_types: ["image*", "labels*", "vectors*"]
      filename_extensions: [".nii.gz", ".nii"]
  readers:
    - command: napari-voxelwise.read_series
      accepts_directories: true
      # DICOM often has no suffix, or a number for one. "*" would offer this reader for every
      # picture, and napari cannot match capitals, so these name what such files look like: they
      # end in a number or, as DICOMDIR and the files that it lists, have up to 8 characters.
      filename_patterns:
        ["*.nii", "*.nii.gz", "*.hdr", "*.nrrd", "*.nhdr", "*.par", "*.rec", "*.bval", "*.bvals",
         "*.b", "*.voxelwise", "*.dcm", "*.dicom", "*.ima", "*.img", "*.dcm.gz", "*.ima.gz",
         "*[0-9].gz", "*.zip", "*.tar", "*.tgz", "*.tar.gz", "*[0-9][0-9]", "*[._-][0-9]", "[!.]",
         "[!.][!.]", "[!.][!.][!.]", "[!.][!.][!.][!.]", "[!.][!.][!.][!.][!.]",
         "[!.][!.][!.][!.][!.][!.]", "[!.][!.][!.][!.][!.][!.][!.]",
         "[!.][!.][!.][!.][!.][!.][!.][!.]"]
    - command: napari-voxelwise.read_study
      filename_patterns:
        ["*.mrsistudy", "*.nii", "*.nii.gz", "*.rda", "*.sdat", "*.spar", "*.ima", "*.dcm"]
  sample_data:
    - command: napari-voxelwise.sample_abdomen
      key: abdomen
      display_name: IVIM abdomen (simulated)
    - command: napari-voxelwise.sample_head_neck
      key: head-neck
      display_name: IVIM head-and-neck phantom
    - command: napari-voxelwise.sample_pelvis
      key: pelvis
      display_name: IVIM pelvis phantom
    - command: napari-voxelwise.sample_study
      key: prostate-mrsi
      display_name: Prostate MRSI study (simulated)
