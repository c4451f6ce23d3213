"""What an operation raises when it refuses its input."""


class InvalidInput(ValueError):
    """The input is wrong; the message says how."""


class LimitExceeded(Exception):
    """The input is valid, but its result would be larger than allowed."""


class MemoryBusy(Exception):
    """Other requests hold the memory that this one needs. It may fit later."""


class DeviceFault(Exception):
    """The device has stopped working for this process."""
