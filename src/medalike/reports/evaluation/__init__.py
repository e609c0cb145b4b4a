"""An evaluation as a person reads it: tables, charts and one HTML page."""
