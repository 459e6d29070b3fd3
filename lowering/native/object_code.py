"""From LLVM IR to object code.

This file is also the program of a worker process, so it imports nothing but llvmlite.
"""

import pickle
import sys
from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any

llvm: Any = import_module("llvmlite.binding")


def target_machine(triple: str, name: str, features: str, *, for_linker: bool = False) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    form = {"reloc": "pic", "codemodel": "default"} if for_linker else {"jit": True}
    return llvm.Target.from_triple(triple).create_target_machine(name, features, opt=2, **form)


def optimize(text: str, machine: Any) -> Any:
    """Runs only clean-up passes. LLVM's loop passes would undo our tiling and vectorisation.

    Combining instructions takes a tenth of LLVM's time, but some ops run a third slower without it.
    """
    module = llvm.parse_assembly(text)
    module.data_layout = str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def linked(texts: Iterable[str], machine: Any) -> Any:
    """One optimised module, with the functions of all the texts."""
    module, *others = (optimize(each, machine) for each in texts)
    for each in others:
        module.link_in(each)
    return module


def object_code(text: str, machine: Any) -> bytes:
    return machine.emit_object(optimize(text, machine))


def objects_of(texts: Mapping[str, str], machine: Any) -> dict[str, bytes]:
    return {key: object_code(text, machine) for key, text in texts.items()}


def _serve() -> None:
    """Answers each pickled batch of texts on standard input with its objects, until that ends."""
    machine, requests, answers = target_machine(*sys.argv[1:4]), sys.stdin.buffer, sys.stdout.buffer
    while requests.peek():  # pyright: ignore
        pickle.dump(objects_of(pickle.load(requests), machine), answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
