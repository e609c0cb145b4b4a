"""The places that images come from."""
