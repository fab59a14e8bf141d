"""What the user can ask of the widget."""
