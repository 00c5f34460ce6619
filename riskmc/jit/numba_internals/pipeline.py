"""numba's compiler pipeline for riskmc's kernels (simulation loops), without unneeded passes.

By default, numba optimises every function and generates its machine code, and then repeats both steps in
each caller that inlines it. Here a callee remains LLVM IR, and only the top-level function goes through them.
"""

from collections.abc import Collection
from functools import cache
from types import FunctionType, SimpleNamespace
from typing import Any

from llvmlite import binding, ir
from numba.core import codegen, compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager, register_pass

from riskmc.jit.numba_internals.indexing import DirectIndexingLowering
from riskmc.jit.numba_internals.scalar_operations import get_caching_context

PREFER_512_BIT_VECTORS = '"prefer-vector-width"="512"'
"""The function attribute without which LLVM uses half of the width of AVX-512 on Intel processors."""
PYTHON_WRAPPER_MODULE = "wrapper"
"""numba's name for the LLVM module that converts a function's arguments from Python objects."""
UNOPTIMISED = ("noinline", "optnone")
"""The function attributes of that wrapper, which is long, and spends its time in calls to Python."""

SKIPPED_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.NopythonRewrites,
)
"""The passes for `with`, inner functions, array comprehensions and fused expressions. Kernels use none."""


class _KernelLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """The code library of a top-level function."""

    def add_ir_module(self, module: ir.Module) -> None:
        """Add `module`, with the attributes that suit the functions that it defines."""
        attributes = UNOPTIMISED if module.name == PYTHON_WRAPPER_MODULE else (PREFER_512_BIT_VECTORS,)
        for function in module.functions:
            if not function.is_declaration:
                # llvmlite's override of `add` rejects attributes that it does not list.
                set.update(function.attributes, attributes)
        super().add_ir_module(module)

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        """Simplify, and prune reference counting. numba runs most passes here, and again after inlining."""
        module.data_layout = self._codegen._data_layout
        pass_manager = binding.create_new_module_pass_manager()
        pass_manager.add_sroa_pass()
        pass_manager.add_simplify_cfg_pass()
        if any(function.name == "NRT_decref" for function in module.functions):
            pass_manager.add_instruction_combine_pass()
            pass_manager.add_refprune_pass()
        pass_manager.run(module, self._codegen._pass_builder())


class _CalleeLibrary(_KernelLibrary):
    """The code library of a callee, which becomes machine code only as part of its callers."""

    _shared_module: binding.ModuleRef | None

    @property
    def codegen(self) -> SimpleNamespace:
        """A stub code generator, which ignores the environment that numba registers with it."""
        return SimpleNamespace(set_env=lambda name, environment: None)

    def finalize(self) -> None:
        """Mark the library as finalised, without linking, optimising or generating machine code."""
        self._finalized = True

    def _collect_dependencies(self, libraries: dict[Any, None]) -> None:
        """Add each library that this one reaches to the ordered set `libraries`."""
        for library in self._linking_libraries:
            if library not in libraries:
                libraries[library] = None
                if isinstance(library, _CalleeLibrary):
                    library._collect_dependencies(libraries)

    def _get_module_for_linking(self) -> binding.ModuleRef:
        """Return the module with all its callees. numba's version copies them again at each level."""
        if self._shared_module is None:
            libraries: dict[Any, None] = {}
            self._collect_dependencies(libraries)
            module = self._final_module.clone()
            # LLVM drops the functions of numba's libraries unless they are already called, so those are last.
            for library in sorted(libraries, key=lambda library: not isinstance(library, _CalleeLibrary)):
                is_callee = isinstance(library, _CalleeLibrary)
                source = library._final_module if is_callee else library._get_module_for_linking()
                module.link_in(source, preserve=True)
            for function in module.functions:
                if not function.is_declaration and function.linkage == binding.Linkage.external:
                    function.linkage = "linkonce_odr"  # Several callers may each link a copy.
            self._shared_module = module
        return self._shared_module

    def get_pointer_to_function(self, name: str) -> int:
        """Return a null address, because the library has no machine code."""
        self._ensure_finalized()
        return 0


@cache
def _register_lowering_pass(lowering_class: type) -> type:
    """Return the pass that runs `lowering_class`. numba requires a pass to be registered exactly once."""
    attributes = {"_name": f"riskmc_{lowering_class.__name__}", "lowering_class": lowering_class}
    pass_class = type(f"{lowering_class.__name__}Pass", (typed_passes.NativeLowering,), attributes)
    register_pass(mutates_CFG=True, analysis_only=False)(pass_class)
    return pass_class


def build_pipeline(
    state: compiler.StateDict, lowering_class: type, skipped_passes: Collection[type] = ()
) -> PassManager:
    """Return numba's nopython pipeline with a different pass for lowering (translation to LLVM IR).

    Args:
        state: The `state` attribute of the `CompilerBase`.
        lowering_class: The subclass of numba's `Lower` that translates typed numba IR to LLVM IR.
        skipped_passes: The passes to omit.
    """
    pass_manager = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
    passes = []
    for pass_class, description in pass_manager.passes:
        if pass_class is typed_passes.NativeLowering:
            passes.append((_register_lowering_pass(lowering_class), description))
        elif pass_class not in skipped_passes:
            passes.append((pass_class, description))
    pass_manager.passes = passes
    pass_manager.finalize()
    return pass_manager


class KernelCompiler(compiler.CompilerBase):  # type: ignore[misc]
    """The `pipeline_class` of riskmc's kernels and built-in estimators."""

    lowering_class = DirectIndexingLowering

    def define_pipelines(self) -> list[PassManager]:
        """Return the pipeline without SKIPPED_PASSES."""
        return [build_pipeline(self.state, self.lowering_class, SKIPPED_PASSES)]

    def compile_extra(self, function: FunctionType) -> compiler.CompileResult:
        """Compile `function` into the kind of library that suits a callee or a top-level function."""
        flags = self.state.flags
        is_callee = flags.no_cpython_wrapper and flags.no_cfunc_wrapper  # Only compiled code can call it.
        library_class = _CalleeLibrary if is_callee else _KernelLibrary
        self.state.library = library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        self.state.typingctx = get_caching_context(self.state.typingctx)
        return super().compile_extra(function)
