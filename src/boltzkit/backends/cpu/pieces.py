"""Compile the pieces of a kernel only as far as LLVM's source.

Numba would optimise each piece and turn it into machine code, and then do both again for every
caller up to the kernel. Only the kernel's own copy ever runs.
"""

from types import SimpleNamespace
from typing import Any

from llvmlite.binding import ModuleRef
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Source(JITCodeLibrary):
    """A library that can be linked into others, but has no code to run."""

    def _optimize_functions(self, module: ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """The kernel is optimised as a whole."""

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> Any:
        """Numba would store the address of the piece's Python objects in its machine code."""
        return SimpleNamespace(set_env=lambda name, environment: None)


class PieceCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Source(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
