"""The MRSI scoring widget."""
