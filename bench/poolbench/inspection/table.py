"""An inspection as the terminal shows it."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from poolbench.inspection.occupancy import ASSUMED_THREADS
from poolbench.inspection.sides import Inspection
from poolbench.progress import printable
from poolbench.tables import Terminal, new_table
from poolservice.compare.kernel_pairs import without_parameters
from poolservice.compare.kernels import format_widths
from poolservice.comparison import KernelChange
from poolservice.kernel_facts import KernelFacts


class InspectionTerminal(Terminal):
    def show_inspection(self, found: Inspection, everything: bool) -> None:
        if found.kernels and (everything or found.base is None):
            self._show_kernels(found.kernels)
        several = len({change.impl for change in found.changes}) > 1
        for change in found.changes:
            self._show_change(change, several)
        sides = f"{found.base} to {found.head}" if found.base else found.head
        self._line(f"CUDA kernels of {sides}: {found.summary}.", "bold red" if found.has_faults else "bold")

    def _show_kernels(self, kernels: Sequence[KernelFacts]) -> None:
        several = len({kernel.impl for kernel in kernels}) > 1
        overloads = Counter(map(without_parameters, {kernel.name for kernel in kernels}))
        columns = ("arch", "registers", "spills", "local", "shared", "occupancy", "loads", "stores")
        table = new_table(*columns, subject="kernel")
        for kernel in kernels:
            short = without_parameters(kernel.name)
            name = f"{kernel.impl}: " * several + (short if overloads[short] == 1 else kernel.name)
            figures = [kernel.registers, kernel.spill_bytes, kernel.stack_bytes, kernel.shared_bytes]
            cells = [printable(name), kernel.architecture, *map(str, figures), _occupancy_text(kernel)]
            cells += map(format_widths, (kernel.loads, kernel.stores))
            table.add_row(*map(Text, cells), style="red" if kernel.spill_bytes else "")
        # The figures leave a name no room on a narrow screen.
        table.columns[0].min_width = 24
        for column in table.columns[-3:]:
            column.no_wrap = False
        self._console.print(table)
        self._line("Memory is in bytes. Loads and stores are instructions x bits.", "dim")
        if any(kernel.threads is None for kernel in kernels):
            self._line(f"* No launch bounds: blocks of {ASSUMED_THREADS} threads are assumed.", "dim")

    def _show_change(self, change: KernelChange, several: bool) -> None:
        verdict = " and ".join(change.faults) or change.status
        name = f"{change.impl}: " * several + change.name
        self._line(f"{verdict}: {name} ({change.architecture})", "red" if change.faults else "")
        if change.base and change.head:
            if change.base.name != change.name:
                self._line(f"  was {change.base.name}")
            self._line(f"  {change.text}")
        elif change.head:
            spills = f", spills {change.head.spill_bytes} bytes" * bool(change.head.spill_bytes)
            self._line(
                f"  registers {change.head.registers}{spills}, loads {format_widths(change.head.loads)} bits"
            )


def _occupancy_text(kernel: KernelFacts) -> str:
    if kernel.occupancy is None:
        return "unknown"
    limit = f" by {kernel.occupancy_limit}" if kernel.occupancy_limit else ""
    return f"{kernel.occupancy:.0%}{'*' * (kernel.threads is None)}{limit}"
