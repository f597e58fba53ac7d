"""The C header of a library."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hybridize._c_library.layout import MOST_AXES, Library, LibraryEntry
from hybridize._cpu.runtime.abi import Status
from hybridize._ir import TensorType, dtypes
from hybridize._ir.printer import Printer

BAD_WEIGHTS, WRONG_CPU = 16, 17

_SHARED = f"""\
#ifndef HYBRIDIZE_TYPES
#define HYBRIDIZE_TYPES

enum hz_dtype {{ {", ".join(f"HZ_{dtype.name.upper()}" for dtype in dtypes.ALL)} }};

enum hz_status {{
    HZ_OK = 0,
    HZ_CHECK_FAILED = {Status.STOPPED}, /* an assertion, a shape or an index in the model */
    HZ_BAD_ARGUMENT = {Status.BAD_ARGUMENT}, /* an input's dtype, rank or sizes */
    HZ_NO_MEMORY = {Status.NO_MEMORY},
    HZ_SIZE_OVERFLOW = {Status.SIZE_OVERFLOW},
    HZ_BAD_INDEX = {Status.BAD_INDEX},
    HZ_BAD_WEIGHTS = {BAD_WEIGHTS}, /* the file is missing, cut short, or another model's */
    HZ_WRONG_CPU = {WRONG_CPU} /* this CPU lacks the instructions that the library was built for */
}};

/* The elements are in C order. `owner` belongs to the library, and is ignored in inputs. */
typedef struct hz_tensor {{
    void *data;
    int32_t dtype;
    int32_t rank;
    int64_t shape[{MOST_AXES}];
    void *owner;
}} hz_tensor;

#endif"""

# Apart from the rest, which a header from an older release may have defined already.
_CALLBACK = """\
#ifndef HYBRIDIZE_CALLBACK
#define HYBRIDIZE_CALLBACK

/* Takes one item of a generator, whose tensors last until it returns. Any result but 0 closes it. */
typedef int (*hz_callback)(void *user, const hz_tensor *item);

#endif"""


def identifier(text: str) -> str:
    name = re.sub(r"\W", "_", text, flags=re.ASCII).strip("_") or "model"
    return "model_" + name if name[0].isdigit() or name == "hz" else name


def run_name(library: Library, function: LibraryEntry) -> str:
    return f"{library.name}_run" + (f"_{identifier(function.name)}" if function.name else "")


def _ports(printer: Printer, array: str, names: Sequence[str], types: Sequence[TensorType]) -> str:
    pairs = enumerate(zip(names, types, strict=True))
    lines = [
        f"{array}[{index}] {name!a}: {printer.attribute(type)}" for index, (name, type) in pairs
    ]
    # Names come from files, and must not be able to end the comment.
    return "".join("\n   " + re.sub(r"[^ -~]|(?<=\*)/|[\\?]", "_", line) for line in lines)


def _declaration(library: Library, function: LibraryEntry) -> str:
    printer, entry, routine = Printer(), function.entry, function.routine
    ports = _ports(printer, "inputs", [port.name for port in entry.inputs], routine.input_types)
    if routine.yields:
        summary = "Runs the generator, and calls `on_item(user, item)` with each item."
        array, rest = "item", "hz_callback on_item, void *user"
    else:
        summary = "Runs the model. On success each output must be released."
        array, rest = "outputs", "hz_tensor *outputs"
    ports += _ports(printer, array, entry.output_names, routine.output_types)
    return (
        f"/* {summary} A named size is free.{ports} */\n"
        f"int {run_name(library, function)}({library.name}_model *model, "
        f"const hz_tensor *inputs, {rest});"
    )


def header_text(library: Library) -> str:
    name = library.name
    runs = "\n\n".join(_declaration(library, function) for function in library.functions)
    return f"""\
/* Written by hybridize build, for {library.target.name}. Each int result is an hz_status. */
#ifndef HYBRIDIZE_MODEL_{name}
#define HYBRIDIZE_MODEL_{name}

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{_SHARED}

{_CALLBACK}

/* A model serves one thread at a time. Open one for each thread that calls it. */
typedef struct {name}_model {name}_model;

/* Reads the weights. With `threads` 0, the model uses every core that the process may run on. */
int {name}_open(const char *weights_path, int threads, {name}_model **model);

{runs}

/* Frees the data of an output, which may outlive its model. */
void {name}_release(hz_tensor *output);

/* Says why the model's last run failed. */
const char *{name}_error(const {name}_model *model);

void {name}_close({name}_model *model);

#ifdef __cplusplus
}}
#endif

#endif
"""
