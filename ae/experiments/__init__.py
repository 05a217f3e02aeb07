"""What to run and what to show, as data: experiments, report columns and claims.

To add a report column, declare a `ReportColumn` in `columns.py`, and name it in the `columns` of an
experiment in `catalog.py` (for all grids, in `grids.COLUMNS`). Tables, exports and the page follow.
AE2 is the exception: its table has one column of accuracies per dataset.
"""
