"""One module a file format: files in, plain objects out, and back."""
