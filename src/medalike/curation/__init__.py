"""Looking after an archive: exporting its cohorts, and checking it."""
