"""Prostate MRSI: cases, preprocessing, readers, studies and agreement."""
