"""Parts of the standard library, written in Python to be interpreted like the prelude."""

# mypy: ignore-errors


def context_slot(variable):
    """An object whose `values` hold what the captured call has set a context variable to."""


def value_in_context(variable, *default):
    """What the variable is outside the call."""


class Token:
    def __init__(self, variable, values):
        self.var = variable
        self.values = values


def get_in_context(variable, *default):
    values = context_slot(variable).values
    return values[0] if values else value_in_context(variable, *default)


def set_in_context(variable, value):
    slot = context_slot(variable)
    token = Token(variable, slot.values)
    slot.values = (value,)
    return token


def reset_in_context(variable, token):
    if token.var is not variable:
        raise ValueError("The token was created by a different ContextVar")
    context_slot(variable).values = token.values
