"""Tables as people, spreadsheets and instruments save them. What a column means is not known here.

This package imports pandas, so import it only where a table is read.
"""

from testbed.tables.reading import read_table
from testbed.tables.table import Column, Table

__all__ = ["Column", "Table", "read_table"]
