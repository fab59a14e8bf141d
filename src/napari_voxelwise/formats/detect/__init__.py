"""What a path holds, whatever its format."""
