"""Finds two known miscompilations of `wgmma` in a binary's machine code, with no GPU."""

import re
import subprocess
import tempfile

import triton

from bench.budget.machine_code import control_flow

UNIFORM_REGISTERS = frozenset(range(63))  # The next one is URZ, which always holds zero.


def inspect_binary(built, tool, flag):
    """Return what one of NVIDIA's tools prints about a compiled Triton kernel."""
    with tempfile.NamedTemporaryFile(suffix=".cubin", buffering=0) as cubin:
        cubin.write(built.asm["cubin"])
        return subprocess.check_output([tool.path, flag, cubin.name], text=True)


def find_miscompiles(built):
    """Return the instructions of a compiled Triton kernel that show either fault."""
    if "wgmma.mma_async" not in built.asm["ptx"]:
        return []
    listing = inspect_binary(built, triton.knobs.nvidia.nvdisasm, "--print-code")
    assert "gdesc[UR" in listing, f"the products of {built.name} are in an unknown notation"
    return overwritten_operands(listing) + undefined_descriptors(listing)


def overwritten_operands(listing):
    """Return the writes to registers that a `wgmma` may still be reading.

    ptxas 12.8 and 12.9 can emit such writes.
    """
    in_use, found = set(), []
    for op, operands in re.findall(r"\*/\s+(?:@\S+\s+)?([A-Z]\S*) ([^;]*);", listing):
        if op.startswith("HGMMA") and (left := re.match(r"R\d+, R(\d+), gdesc", operands)):
            in_use |= set(range(int(left[1]), int(left[1]) + 4))
        elif op.startswith("WARPGROUP.DEPBAR") and operands.strip().endswith("0x0"):
            in_use.clear()
        elif result := re.match(r"(?:P[T\d], )?R(\d+)", operands):
            count = 4 if ".128" in op else 2 if re.search(r"64|WIDE|CS2R|^D", op) else 1
            if in_use.intersection(range(int(result[1]), int(result[1]) + count)):
                found.append(f"{op} {operands}")
    return found


def undefined_descriptors(listing):
    """Return each `wgmma` whose descriptor may derive from a uniform register that nothing wrote.

    ptxas 12.8 can drop the write of a descriptor's base address (triton-lang/triton#11366). The
    stray value reaches the product through additions and moves, so it is followed through them,
    along every path of the kernel.
    """
    blocks = control_flow(listing)
    undefined_after, found, changed = {}, {}, True
    while changed:
        changed = False
        for block in blocks:
            undefined = set(UNIFORM_REGISTERS if block is blocks[0] else ())
            undefined = undefined.union(*(undefined_after.get(b, ()) for b in block.predecessors))
            for instruction in block.instructions:
                written, read = _uniform_operands(instruction)
                if not undefined.intersection(read):
                    undefined -= written
                elif "gdesc" in instruction.operands:
                    found[id(instruction)] = f"{instruction.opcode} {instruction.operands}"
                else:
                    undefined |= written
            changed |= undefined != undefined_after.get(block)
            undefined_after[block] = undefined
    return list(found.values())


def _uniform_operands(instruction):
    """Return the numbers of the uniform registers that it writes, and of those that it reads."""
    opcode, operands = instruction.opcode, instruction.operands
    if descriptor := re.search(r"(R\d+, )?gdesc\[UR(\d+)\]", operands.partition(" ")[2]):
        # Two registers describe each operand, but the left one may lie in ordinary registers.
        first = int(descriptor[2])
        return set(), set(range(first + 2 if descriptor[1] else first, first + 4))
    result = re.match(r"(?:U?P[T\d], )?UR(\d+)\b", operands)
    if not result:
        return set(), set()
    sources = [int(number) for number in re.findall(r"UR(\d+)", operands[result.end() :])]
    if ".64" in opcode:
        sources += [number + 1 for number in sources]
    elif ".WIDE" in opcode and (addend := re.search(r"UR(\d+)$", operands)):
        sources.append(int(addend[1]) + 1)
    count = 2 if ".64" in opcode or ".WIDE" in opcode else 1
    return set(range(int(result[1]), int(result[1]) + count)), set(sources)
