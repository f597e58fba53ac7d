"""The table that the modules beside this one fill."""

from hybridize._formats.operators.table import Table

OPERATORS = Table()
operator = OPERATORS.add
