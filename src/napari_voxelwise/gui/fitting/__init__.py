"""The "IVIM fitting" dock widget."""
