"""From sources to the store, on all cores."""
