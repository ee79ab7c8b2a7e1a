"""Let SGLang import on a CPU-only machine: stand in for its native kernel packages.

Any name can be imported from a stubbed package; calling one raises, so a kernel that is really
needed shows up as an error and never as a silently wrong result.
"""

import importlib.abc
import importlib.machinery
import os
import sys
import types

STUBBED = ("sgl_kernel", "torchvision", "soundfile")
# Names that must work, because SGLang calls them.
WORKING = {"_do_native_uint8_resize_on_cpu": lambda mode: False}


class _MissingType(type):
    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return _missing(f"{cls.__name__}.{name}")

    def __call__(cls, *args, **kwargs):
        raise NotImplementedError(f"{cls.__name__} is not available in the CPU lab")


def _missing(name):
    return _MissingType(name, (), {})


class _StubModule(types.ModuleType):
    __version__ = "99.0.0"

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return WORKING.get(name) or _missing(f"{self.__name__}.{name}")


class _StubFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in STUBBED:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return _StubModule(spec.name)

    def exec_module(self, module):
        pass


sys.meta_path.append(_StubFinder())


def _planted_busy_loop():
    """What a server stuck in a collective does: it spins, and writes to an event descriptor."""
    descriptor = os.eventfd(0)
    while True:
        os.eventfd_write(descriptor, 1)
        os.eventfd_read(descriptor)


if os.environ.get("LAB_SPIN") == "1":
    import setproctitle

    def _set_title_and_spin(title, set_title=setproctitle.setproctitle):
        set_title(title)
        if title.startswith("sglang::scheduler"):
            _planted_busy_loop()

    setproctitle.setproctitle = _set_title_and_spin
