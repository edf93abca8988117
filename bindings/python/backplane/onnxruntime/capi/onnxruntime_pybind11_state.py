"""ONNX Runtime's exceptions. Each is one of Backplane's too."""

from ... import _errors


class Fail(_errors.Error):
    pass


class InvalidArgument(_errors.InvalidArgumentError):
    pass


class NoSuchFile(_errors.BadFileError):
    pass


class InvalidProtobuf(_errors.BadFileError):
    pass


class InvalidGraph(_errors.BadFileError):
    pass


class NotImplemented(_errors.UnsupportedError):
    pass


class RuntimeException(_errors.Error):
    pass


class EPFail(_errors.Error):
    pass
