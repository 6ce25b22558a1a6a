"""The one way in which code generation fails."""


class CodegenError(ValueError):
    """A name that C cannot take, a number that the arithmetic cannot hold, or a program that is not well formed."""
