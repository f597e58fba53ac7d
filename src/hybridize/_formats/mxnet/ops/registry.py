"""The table that the modules beside this one fill."""

from hybridize._formats.operators.table import OperatorTable

OPERATORS = OperatorTable()
operator = OPERATORS.add
