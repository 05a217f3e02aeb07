"""A report's files other than its text tables: exports, plots and the page."""
