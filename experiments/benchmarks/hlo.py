"""Reads from a compiled GPU program's text (HLO) the kernels that it launches, and their bytes.

A kernel's bytes are those of its operands and results. That ignores the GPU's cache, so the count
does not predict a time.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_LAUNCH_NOTHING = {"parameter", "constant", "get-tuple-element", "tuple", "bitcast", "opt-barrier"}
_READ_THEIR_RESULT = {"dynamic-slice", "slice", "gather"}
_HEADING = re.compile(r"(?P<entry>ENTRY )?%(?P<name>[\w.-]+) \(.*\{$")
_INSTRUCTION = re.compile(
    r"\s*(ROOT )?%(?P<name>[\w.-]+) = (?P<shape>\(.*?\)|\S+) (?P<opcode>[\w-]+)"
    r"\((?P<operands>[^)]*)\)(?P<attributes>.*)"
)


class Kernel(NamedTuple):
    """One instruction of a program that launches a kernel.

    Attributes:
        name: The instruction's name in the HLO, which is XLA's text form of the program.
        launches: How often it runs, counting every iteration of the loops around it.
        bytes_each: The bytes that one launch reads and writes.
    """

    name: str
    launches: int
    bytes_each: int


class _Instruction(NamedTuple):
    shape: str
    opcode: str
    operands: list[str]
    attributes: str


_Computation = dict[str, _Instruction]  # Instructions by name. The last is the result.


def kernels(hlo: str) -> list[Kernel]:
    """List the GPU kernels that a program launches, given the text (HLO) that XLA compiled it to.

    For a conditional, only the branch with the fewest kernels is counted. In a training program,
    that leaves out the initialisation of the weights, which only the first round runs.

    Raises:
        ValueError: If a loop's length depends on the data, so that no count exists.
    """
    computations = _parse(hlo)

    def walk(computation: _Computation, times: int) -> Iterator[Kernel]:
        for name, (shape, opcode, operands, attributes) in computation.items():
            called = re.search(r"(?:body|calls|to_apply)=%([\w.-]+)", attributes)
            inner = computations[called[1]] if called else {}
            trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', attributes)
            if opcode == "while" and not trips:
                raise ValueError(f"How often the kernels of {name} run is not known.")
            if opcode == "conditional":
                branches = (computations[x] for x in re.findall(r"%([\w.-]+)", attributes))
                yield from min((list(walk(branch, times)) for branch in branches), key=len)
            elif opcode in ("while", "call"):
                yield from walk(inner, times * (int(trips[1]) if trips else 1))
            elif opcode == "fusion":
                yield Kernel(name, times, _fusion_bytes(inner))
            elif opcode not in _LAUNCH_NOTHING:
                # The last result of a call to cuBLAS or cuDNN is its scratch space.
                written = _size(re.sub(r", [su]8\[\d+\]\S*\)$", "", shape))
                read = sum(_size(computation[operand].shape) for operand in operands)
                yield Kernel(name, times, written + read)

    return list(walk(computations["ENTRY"], 1))


def _parse(hlo: str) -> dict[str, _Computation]:
    computations: dict[str, _Computation] = {}
    current: _Computation = {}
    for line in re.sub(r"/\*.*?\*/", "", hlo).splitlines():
        if found := _HEADING.match(line):
            current = computations["ENTRY" if found["entry"] else found["name"]] = {}
        elif found := _INSTRUCTION.match(line):
            operands = re.findall(r"%([\w.-]+)", found["operands"])
            fields = found["shape"], found["opcode"], operands, found["attributes"]
            current[found["name"]] = _Instruction(*fields)
    return computations


def _fusion_bytes(body: _Computation) -> int:
    """Return the bytes that one of XLA's `fusion` instructions reads and writes.

    A slice or a gather reads only its result, and an update in place writes only the update.
    """

    def read(name: str) -> int:
        total, whole = 0, _size(body[name].shape)
        for user, (shape, opcode, operands, _) in body.items():
            if name not in operands:
                continue
            if opcode == "bitcast":
                total += read(user)
            elif operands[0] == name and opcode in _READ_THEIR_RESULT:
                total += _size(shape)
            elif operands[0] != name or opcode != "dynamic-update-slice":
                return whole
        return min(total, whole)

    def written(name: str) -> int:
        shape, opcode, operands, _ = body[name]
        if opcode in ("tuple", "bitcast"):
            return sum(map(written, operands))
        return _size(body[operands[1]].shape if opcode == "dynamic-update-slice" else shape)

    parameters = (name for name, instruction in body.items() if instruction.opcode == "parameter")
    return sum(map(read, parameters)) + written(list(body)[-1])


def _size(shape: str) -> int:
    """Return the bytes of a shape such as `(bf16[32,64]{1,0}, pred[])`."""
    return sum(
        max(int(bits or 8) // 8, 1) * math.prod(int(size) for size in sizes.split(",") if size)
        for bits, sizes in re.findall(r"[a-z]+(\d*)\w*\[([\d,]*)\]", shape)
    )
