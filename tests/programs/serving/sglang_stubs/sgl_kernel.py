"""Stands in for SGLang's kernels, which need CUDA. Any name can be imported, and most fail if called."""

import importlib.machinery
import sys

import draft_kernels

__path__ = []


def __getattr__(name):
    # SGLang does without `scalar_type` if it is missing, and otherwise uses it as it is imported.
    if name.startswith("__") or name == "scalar_type":
        raise AttributeError(name)

    if hasattr(draft_kernels, name):
        return getattr(draft_kernels, name)

    def missing(*_, **__):
        raise NotImplementedError(f"sgl_kernel.{name} is a stub")

    return missing


class Submodules:
    @classmethod
    def find_spec(cls, name, *_):
        if name.startswith("sgl_kernel.") and name != "sgl_kernel.scalar_type":
            return importlib.machinery.ModuleSpec(name, cls, is_package=True)
        return None

    @staticmethod
    def create_module(_spec):
        return None

    @staticmethod
    def exec_module(module):
        module.__getattr__ = __getattr__


sys.meta_path.append(Submodules)
