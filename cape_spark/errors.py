"""The errors that users can act on."""


class InputError(Exception):
    """Bad settings or input. The message names the cause and the fix, and the command exits with status 2."""


class CheckError(Exception):
    """A finished run failed a check. It is kept, unpublished, and the command exits with status 1."""


class BusyError(Exception):
    """Another copy of the command has the run. Nothing was changed, and the command exits with status 1."""
