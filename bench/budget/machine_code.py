"""Reads a kernel's machine code: its instructions, with their sites, in blocks and loops."""

import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

import triton

from bench.budget.sites import Site, describe, site_of

_INSTRUCTION = re.compile(r"\s+/\*[0-9a-f]+\*/\s+(?:@(\S+)\s+)?([\w.]+)\s*(.*?)\s*;")
_FRAME = re.compile(r'\s*//## File "(.*?)", line (\d+)')
_LABEL = re.compile(r"(\S+):$")
# Arithmetic, comparisons and conversions: all that a GeForce card runs at 1/64 of the rate.
_FLOAT64 = re.compile(r"D(ADD|MUL|FMA|SETP|MNMX|MMA)\b|(F2F|F2I|I2F|FRND)\b.*\.F64|MUFU\..*64H")


class CannotCountError(RuntimeError):
    """The method does not cover this code, and any count would be a guess."""


class Instruction(NamedTuple):
    predicate: str | None
    opcode: str
    operands: str
    site: Site

    @property
    def name(self) -> str:
        return self.opcode.partition(".")[0]

    @property
    def is_float64(self) -> bool:
        return bool(_FLOAT64.match(self.opcode))

    @property
    def is_spill(self) -> bool:
        return self.name in {"LDL", "STL"}

    @property
    def targets(self) -> list[str]:
        """The labels that a branch or a call may go to."""
        is_fallback = self.opcode == "BRA.DIV"  # for a warp that is split at a shuffle, as none is
        if self.name not in {"BRA", "BRX", "CALL"} or is_fallback:
            return []
        return re.findall(r"\.L_\w+|\$[\w$]+", self.operands)

    @property
    def may_fall_through(self) -> bool:
        if self.predicate or (self.name == "BRA" and "," in self.operands):
            return True
        return self.name != "EXIT" and not any(label[0] == "." for label in self.targets)


@dataclass(eq=False)
class Block:
    """Instructions that are entered at the first and left at the last."""

    instructions: list[Instruction] = field(default_factory=list)
    successors: list["Block"] = field(default_factory=list, repr=False)
    predecessors: list["Block"] = field(default_factory=list, repr=False)
    dominators: set["Block"] = field(default_factory=set, repr=False)  # on every path to here
    loop: "Loop | None" = field(default=None, repr=False)  # the innermost


@dataclass(eq=False)
class Loop:
    header: Block
    latches: list[Block]  # those that go back to the header
    blocks: set[Block]  # with those of the loops inside it
    parent: "Loop | None" = None


class Kernel(NamedTuple):
    blocks: list[Block]  # each after its dominators
    loops: list[Loop]  # each after those around it
    subroutines: dict[str, list[Instruction]]
    registers: int
    static_shared_bytes: int


@cache
def read_kernel(cubin: bytes, name: str) -> Kernel:
    code = _listing(cubin).partition(f"\n.text.{name}:")[2].partition("\n//-----")[0]
    usage = re.search(rf"{re.escape(name)}:\s+REG:(\d+) .*SHARED:(\d+)", _usage(cubin))
    if not code or not usage:
        raise CannotCountError(f"the binary has no kernel {name}")
    own, *rest = re.split(r"^(\$\S+):$", code, flags=re.MULTILINE)
    subroutines = {
        label: [i for i in _parse(text) if isinstance(i, Instruction)]
        for label, text in zip(rest[::2], rest[1::2], strict=True)
    }
    blocks = _reachable(_split_into_blocks(own))
    # All but a few sites start in the kernel's own file, if the line table names the callers.
    files = Counter(i.site[0][0] for block in blocks for i in block.instructions if i.site)
    if max(files.values(), default=0) <= 0.9 * files.total():
        raise CannotCountError(f"the line table of {name} lacks the callers of inlined code")
    _find_dominators(blocks)
    return Kernel(blocks, _find_loops(blocks), subroutines, int(usage[1]), int(usage[2]))


def control_flow(listing: str) -> list[Block]:
    """Return the blocks of the only kernel in nvdisasm's listing, with the entry first."""
    return _reachable(_split_into_blocks(re.split(r"^\$\S+:$", listing, flags=re.MULTILINE)[0]))


def _output_of(tool: str, *flags: str, cubin: bytes) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        return subprocess.check_output([tool, *flags, file.name], text=True)


@cache
def _listing(cubin: bytes) -> str:
    flags = "--print-code", "--print-line-info-inline"
    return _output_of(triton.knobs.nvidia.nvdisasm.path, *flags, cubin=cubin)


@cache
def _usage(cubin: bytes) -> str:
    return _output_of(triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin=cubin)


def _parse(code: str) -> Iterator[Instruction | str]:
    """Instructions and labels. A run of frames, innermost first, holds until the next run."""
    frames: list[tuple[str, int]] = []
    site: Site = ()
    for line in code.splitlines():
        if frame := _FRAME.match(line):
            frames.append((frame[1], int(frame[2])))
        elif label := _LABEL.match(line):
            yield label[1]
        elif parts := _INSTRUCTION.match(line):
            site, frames = site_of(reversed(frames)) if frames else site, []
            yield Instruction(parts[1], parts[2], parts[3], site)


def _split_into_blocks(code: str) -> Block:
    """Returns the entry."""
    blocks, labelled = [Block()], {}
    for item in _parse(code):
        if isinstance(item, str):
            if blocks[-1].instructions:
                blocks.append(Block())
            labelled[item] = blocks[-1]
        elif item.name in {"BRX", "JMX", "JMP", "CALL"} and not item.targets:
            raise CannotCountError(f"cannot follow the jump at {describe(item.site)}")
        else:
            blocks[-1].instructions.append(item)
            if item.targets or item.name == "EXIT":
                blocks.append(Block())
    blocks = [block for block in blocks if block.instructions]
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        last = block.instructions[-1]
        block.successors += [labelled[label] for label in last.targets if label in labelled]
        if following and last.may_fall_through:
            block.successors.append(following)
    return blocks[0]


def _reachable(entry: Block) -> list[Block]:
    """In reverse postorder, where only a branch back to a loop's header goes backwards."""
    order, seen, path = [], {entry}, [(entry, iter(entry.successors))]
    while path:
        block, successors = path[-1]
        if (successor := next(successors, None)) is None:
            order.append(path.pop()[0])
            continue
        successor.predecessors.append(block)
        if successor not in seen:
            seen.add(successor)
            path.append((successor, iter(successor.successors)))
    return order[::-1]


def _find_dominators(blocks: list[Block]) -> None:
    """One pass is enough if every loop has one entry, which `_find_loops` checks."""
    for block in blocks:
        earlier = [p.dominators for p in block.predecessors if p.dominators]
        block.dominators = {block}.union(set.intersection(*earlier) if earlier else ())


def _find_loops(blocks: list[Block]) -> list[Loop]:
    loops, position = [], {block: at for at, block in enumerate(blocks)}
    for header in blocks:
        latches = [p for p in header.predecessors if position[p] >= position[header]]
        if not latches:
            continue
        if any(header not in latch.dominators for latch in latches):
            where = describe(header.instructions[0].site)
            raise CannotCountError(f"the loop at {where} has two entries")
        loop, waiting = Loop(header, latches, {header}, header.loop), list(latches)
        while waiting:
            if (block := waiting.pop()) not in loop.blocks:
                loop.blocks.add(block)
                waiting += block.predecessors
        for block in loop.blocks:
            block.loop = loop
        loops.append(loop)
    return loops
