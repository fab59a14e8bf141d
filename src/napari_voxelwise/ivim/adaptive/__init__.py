"""The steps of the `adaptive` method; docs/adaptive.md explains them."""
