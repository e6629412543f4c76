"""Exceptions and warnings. Pickles and the extension name this module."""


class TabmillError(Exception):
    """The base of every error that tabmill raises."""


class DataError(TabmillError, ValueError):
    """A table cannot be read, or does not suit the job."""


class ParameterError(TabmillError, ValueError):
    """An option or parameter is unknown or out of range."""


class ModelFileError(TabmillError):
    """A model file is absent, damaged or from a later version."""


class DeviceError(TabmillError):
    """The requested device cannot be used."""


class DataTypeError(DataError, TypeError):
    """A table or a cell is of a type that has no meaning as data."""


class SystemRefusalError(TabmillError, OSError):
    """The operating system refused something, such as a write to a full disk."""


class TabmillWarning(UserWarning):
    """A note made while predicting. `note` has its `code`, `column` and `count`."""

    note: dict[str, object]
