"""Speed and accuracy beside the peers. Run them all with `python -m benchmarks`."""
