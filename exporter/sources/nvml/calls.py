"""The one function through which the driver is called, and what its errors mean."""

from contextlib import suppress
from enum import StrEnum
from typing import Any

import pynvml

from exporter.model import ReadError


class Absent(StrEnum):
    NOT_SUPPORTED = "not_supported"
    ERROR = "error"


class CardLost(Exception):
    pass


NO_PERMISSION = ("no_permission", "NVML refuses access: check the rights on /dev/nvidia*")
_DRIVER = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: ("no_library", "libnvidia-ml.so.1 is not installed"),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: ("no_driver", "the NVIDIA driver is not loaded"),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "version_mismatch",
        "the NVIDIA driver and its library differ in version, as after an upgrade: reboot",
    ),
    pynvml.NVML_ERROR_UNINITIALIZED: ("driver_error", "NVML has stopped working"),
}
_LOST = {
    pynvml.NVML_ERROR_GPU_IS_LOST,
    pynvml.NVML_ERROR_GPU_NOT_FOUND,
    pynvml.NVML_ERROR_RESET_REQUIRED,
}
_UNSUPPORTED = {
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    pynvml.NVML_ERROR_DEPRECATED,
    pynvml.NVML_ERROR_NO_PERMISSION,  # what a MIG card says of figures for the whole card
}


def call(name: str, *args: Any) -> Any:
    """The value, or why there is none. Raises if the fault is the whole card's or the driver's."""
    function = getattr(pynvml, f"nvml{name}", None)  # new bindings drop deprecated calls
    try:
        return function(*args) if function else Absent.NOT_SUPPORTED
    except pynvml.NVMLError as error:
        return absent(error.value)
    except (pynvml.NVMLLibraryMismatchError, UnicodeDecodeError):  # an old driver; a garbled name
        return Absent.NOT_SUPPORTED


def absent(code: int) -> Absent:
    if code in _DRIVER:
        raise ReadError(*_DRIVER[code])
    if code in _LOST:
        raise CardLost
    return Absent.NOT_SUPPORTED if code in _UNSUPPORTED else Absent.ERROR


def attempt(name: str, *args: Any) -> Any:
    """For the calls that belong to no one card, but fail when one is lost."""
    try:
        return call(name, *args)
    except CardLost:
        return Absent.ERROR


def require(name: str) -> Any:
    """For the calls without which nothing can be read."""
    value = attempt(name)
    if value is Absent.NOT_SUPPORTED:
        raise ReadError(*NO_PERMISSION)
    if value is Absent.ERROR:
        raise ReadError(
            "driver_error", "NVML fails; a container may have lost its GPUs: restart it"
        )
    return value


def release(name: str, *args: Any) -> None:
    """Cleaning up follows a fault, and must not hide it."""
    with suppress(ReadError):
        attempt(name, *args)
