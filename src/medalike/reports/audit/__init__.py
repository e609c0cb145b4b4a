"""An audit as a page and as a table."""
