"""The web page and its HTTP API: a thin layer over `Archive`."""
