"""One exception class for each error `code` on the wire."""


class GraphtapError(Exception):
    """The base of every error that graphtap raises."""

    code, status = "internal_error", 500


class InvalidRequest(GraphtapError, ValueError):
    """The input is wrong. Nothing has changed."""

    code, status = "invalid_request", 422


class AlreadyExists(InvalidRequest):
    """The graph's name is taken, and `if_exists` is "error"."""

    code, status = "already_exists", 409


class Conflict(GraphtapError):
    """The graph is no longer as the change expects it. Nothing has changed."""

    code, status = "conflict", 409


class NotFound(GraphtapError):
    """There is no such graph."""

    code, status = "not_found", 404


class VersionGone(GraphtapError):
    """The graph was replaced, and the version asked for is no longer kept."""

    code, status = "version_gone", 410


class ViewGone(GraphtapError):
    """The server no longer holds a view. The SDK makes it again."""

    code, status = "view_gone", 410


class Damaged(GraphtapError):
    """The graph's files cannot be read. Load it again, or delete it."""

    code, status = "damaged", 500


class TooLarge(GraphtapError):
    """The request or its reply is past a limit, which the message names."""

    code, status = "too_large", 413


class Unauthorized(GraphtapError):
    """The server does not accept this caller."""

    code, status = "unauthorized", 401


class Overloaded(GraphtapError):
    """The server has no room for the request now. It is safe to try again."""

    code, status = "overloaded", 429


class Unavailable(GraphtapError):
    """The server cannot be reached, or is not ready. It is safe to try again."""

    code, status = "unavailable", 503


class DeadlineExceeded(GraphtapError):
    """The call took longer than its timeout. The server stops it, unless it is a change."""

    code, status = "deadline_exceeded", 504


BY_CODE = {error.code: error for error in GraphtapError.__subclasses__()}
BY_CODE |= {error.code: error for error in (GraphtapError, AlreadyExists)}
