"""The IVIM fitting widget."""
