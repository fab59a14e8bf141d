"""DICOM: folders of images in, segmentations and structure sets in, results out."""
