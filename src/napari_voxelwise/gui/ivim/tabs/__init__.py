"""The widget's tabs."""
