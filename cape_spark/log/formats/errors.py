"""The error of a reader that the log shares with other tables."""

from cape_spark.errors import InputError


class ReadError(InputError):
    """Its `remedy` names settings that only the log has, so the other tables give only its `cause`."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause = cause
