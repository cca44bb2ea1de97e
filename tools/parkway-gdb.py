"""Shows parkway's virtual threads in gdb, in a live process or a core file.

    (gdb) source tools/parkway-gdb.py
    (gdb) parkway threads
    (gdb) parkway backtrace 7
    (gdb) parkway gcore hung.core

It never changes the process, and needs the program's symbol table but no debugging information.
"""

import bisect
import collections
import itertools
import re
import struct

import gdb
import gdb.unwinder

# As in src/sched/registry.rs and src/sched/state.rs.
FORMAT = 1
Layout = collections.namedtuple(
    "Layout",
    "format registries registry_count next id state frozen spawned_at extras name"
    " frame_pointer pc frame_size",
)
STATES = (
    "new started running parking parked unparked yielding yielded pinned terminated parked".split()
)
FROZEN_STATES = ("parked", "unparked", "yielded")

DEFAULT_LIMIT = 100
SMALLEST_PAGE = 4096
PT_LOAD = 1


def read(address, size):
    return bytes(gdb.selected_inferior().read_memory(address, size))


def words(address, count):
    return struct.unpack(f"<{count}Q", read(address, 8 * count))


def word(address):
    return words(address, 1)[0]


def text(address):
    """The `str` that the pointer and length at `address` stand for, or None for a null pointer."""
    start, length = words(address, 2)
    if not start:
        return None
    return read(start, length).decode(errors="replace") if length else ""


def quoted(name):
    """No name can start a line, or reach the terminal as an escape code."""
    name = name.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\u{{{ord(c):x}}}" for c in name) + '"'


def layouts():
    """One for each copy of parkway in the process."""
    listing = gdb.execute("info variables -q parkway_debugger_v", to_string=True)
    found = {int(address, 16) for address in re.findall(r"(?m)^(0x[0-9a-f]+) ", listing)}
    for name in set(re.findall(r"parkway_debugger_v\w+", listing)):
        symbol = gdb.lookup_global_symbol(name) or gdb.lookup_static_symbol(name)
        if symbol:
            found.add(int(symbol.value().address))
    if not found:
        raise gdb.GdbError("parkway is not in this program, or its symbols have been stripped")
    for address in sorted(found):
        if word(address) != FORMAT:
            raise gdb.GdbError("this script is for another version of parkway")
        yield Layout(*words(address, len(Layout._fields)))


class Thread:
    def __init__(self, layout, address):
        self.layout, self.address = layout, address
        self.id = word(address + layout.id)

    def state(self):
        return STATES[read(self.address + self.layout.state, 1)[0] & 0xF]

    def is_frozen(self):
        return self.state() in FROZEN_STATES

    def frozen_frame(self):
        return word(self.address + self.layout.frozen)

    def registers(self):
        """The program counter, stack pointer and frame pointer that the thread will go on with."""
        frame, layout = self.frozen_frame(), self.layout
        return word(frame + layout.pc), frame + layout.frame_size, word(frame + layout.frame_pointer)

    def __str__(self):
        extras = word(self.address + self.layout.extras)
        name = text(extras + self.layout.name) if extras else None
        label = f"#{self.id}" if name is None else f"#{self.id} {quoted(name)}"
        place = word(self.address + self.layout.spawned_at)
        line, column = struct.unpack("<II", read(place + 16, 8))
        return f"{label} {self.state()}, spawned at {text(place)}:{line}:{column}"


def threads():
    if not gdb.selected_inferior().threads():
        raise gdb.GdbError("there is no process and no core file")
    for layout in layouts():
        for registry in words(layout.registries, layout.registry_count) if layout.registry_count else ():
            # The process may have stopped in the middle of changing the list.
            address, seen = word(registry), set()
            while address and address not in seen:
                seen.add(address)
                yield Thread(layout, address)
                address = word(address + layout.next)


class Graft(gdb.unwinder.Unwinder):
    """Makes a frozen stack the caller of the innermost real frame.

    A core file's registers cannot be set, and this way a live process's need not be.
    """

    FrameId = collections.namedtuple("FrameId", "sp pc")

    def __init__(self):
        super().__init__("parkway")
        self.root = self.registers = None

    def __call__(self, frame):
        if self.registers is None:
            return None
        pc, sp = frame.read_register("pc"), frame.read_register("sp")
        if (int(pc), int(sp)) != self.root:
            return None
        is_arm = "aarch64" in frame.architecture().name()
        names = ("pc", "sp", "x29") if is_arm else ("rip", "rsp", "rbp")
        # gdb wants a frame to lie below its caller.
        below = gdb.Value(self.registers[1] - 16).cast(sp.type)
        info = frame.create_unwind_info(self.FrameId(below, pc))
        for name, value in zip(names, self.registers):
            info.add_saved_register(name, gdb.Value(value).cast(frame.read_register(name).type))
        return info

    def backtrace(self, thread, options):
        real = gdb.newest_frame()
        self.root = (int(real.read_register("pc")), int(real.read_register("sp")))
        self.registers = thread.registers()
        gdb.invalidate_cached_frames()
        try:
            frame = gdb.newest_frame()
            while frame.type() == gdb.INLINE_FRAME:
                frame = frame.older()
            first = frame.level() + 1
            trace = gdb.execute(f"backtrace {options}", to_string=True)
        finally:
            self.registers = None
            gdb.invalidate_cached_frames()
        start = re.search(rf"(?m)^#{first} ", trace)
        return trace[start.start() :] if start else trace


GRAFT = Graft()
gdb.unwinder.register_unwinder(None, GRAFT, replace=True)


def stack_pointers():
    """Those of the frozen threads, and of the OS threads, which may be on a virtual one's stack."""
    found = [thread.frozen_frame() for thread in threads() if thread.is_frozen()]
    selected = gdb.selected_thread()
    for os_thread in gdb.selected_inferior().threads():
        os_thread.switch()
        found.append(int(gdb.newest_frame().read_register("sp")))
    selected.switch()
    return found


def segments(core):
    """The start, end and file offset of each part of memory in an ELF file, in order."""
    table, entry_size, count = struct.unpack("<32xQ14xHH", core.read(58))
    core.seek(table)
    headers = [struct.unpack_from("<I4xQQ8xQ", core.read(entry_size)) for _ in range(count)]
    return sorted((at, at + size, offset) for kind, offset, at, size in headers if kind == PT_LOAD)


def add_stacks(core):
    """Copies each stack from its pointer up to the guard of the next."""
    parts = segments(core)
    for pointer in stack_pointers():
        start, end, offset = parts[bisect.bisect(parts, (pointer + 1,)) - 1]
        for page in range(pointer - pointer % SMALLEST_PAGE, end, SMALLEST_PAGE):
            try:
                contents = read(page, SMALLEST_PAGE)
            except gdb.MemoryError:
                break
            core.seek(offset + page - start)
            core.write(contents)


def number(argument, usage):
    if not re.fullmatch(r"#?[0-9]+", argument):
        raise gdb.GdbError(f"usage: {usage}")
    return int(argument.lstrip("#"))


class Parkway(gdb.Command):
    """Show parkway's virtual threads."""

    def __init__(self):
        super().__init__("parkway", gdb.COMMAND_STACK, prefix=True)


class Threads(gdb.Command):
    """List the virtual threads that have begun to run: the first 100, or the first COUNT.
    Usage: parkway threads [COUNT]"""

    def __init__(self):
        super().__init__("parkway threads", gdb.COMMAND_STACK)

    def invoke(self, argument, from_tty):
        limit = number(argument, "parkway threads [COUNT]") if argument else DEFAULT_LIMIT
        found = list(itertools.islice(threads(), limit + 1))
        for thread in sorted(found[:limit], key=lambda thread: thread.id):
            print(thread)
        if len(found) > limit:
            print("There are more: give a larger COUNT.")
        elif not found:
            print("No virtual threads.")


class Backtrace(gdb.Command):
    """Print the backtrace of a virtual thread that is not on a carrier.
    Usage: parkway backtrace ID [OPTIONS]
    The options are those of gdb's own command, such as -full."""

    def __init__(self):
        super().__init__("parkway backtrace", gdb.COMMAND_STACK)

    def invoke(self, argument, from_tty):
        first, _, options = argument.partition(" ")
        wanted = number(first, "parkway backtrace ID [OPTIONS]")
        thread = next((thread for thread in threads() if thread.id == wanted), None)
        if thread is None:
            raise gdb.GdbError(f"there is no virtual thread #{wanted}")
        print(thread)
        if not thread.is_frozen():
            raise gdb.GdbError("its stack is not frozen: try `thread apply all backtrace`")
        if not thread.registers()[0]:
            raise gdb.GdbError("the core file lacks its stack: make one with `parkway gcore`")
        print(GRAFT.backtrace(thread, options), end="")


class Gcore(gdb.Command):
    """Save a core file that has the stacks of virtual threads.
    Usage: parkway gcore FILE
    Plain gcore gives up on a mapping at its first guard region, and so leaves them out."""

    def __init__(self):
        super().__init__("parkway gcore", gdb.COMMAND_FILES, gdb.COMPLETE_FILENAME)

    def invoke(self, argument, from_tty):
        if not re.fullmatch(r"[^\s\\'\"~]+", argument):
            raise gdb.GdbError("usage: parkway gcore FILE, with no spaces, quotes or ~")
        gdb.execute(f"gcore {argument}")
        with open(argument, "r+b") as core:
            add_stacks(core)
        print("Added the stacks of virtual threads.")


Parkway()
Threads()
Backtrace()
Gcore()
