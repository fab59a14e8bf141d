"""The "MRSI scoring" widget."""
