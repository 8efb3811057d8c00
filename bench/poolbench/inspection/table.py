"""An inspection as the terminal shows it."""

from collections import Counter
from collections.abc import Sequence

from poolbench.inspection.occupancy import ASSUMED_THREADS
from poolbench.inspection.sides import Inspection
from poolbench.tables import Terminal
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
        # A table would leave the names of templates no room.
        for kernel in kernels:
            short = without_parameters(kernel.name)
            name = f"{kernel.impl}: " * several + (short if overloads[short] == 1 else kernel.name)
            self._line(f"{name} ({kernel.architecture})", "bold")
            self._show_facts(kernel)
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
            self._show_facts(change.head)

    def _show_facts(self, kernel: KernelFacts) -> None:
        memory = f"spills {kernel.spill_bytes}, local {kernel.stack_bytes}, shared {kernel.shared_bytes}"
        widths = f"loads {format_widths(kernel.loads)}, stores {format_widths(kernel.stores)}"
        self._line(
            f"  registers {kernel.registers}, {memory}, occupancy {_occupancy_text(kernel)}, {widths}",
            "red" if kernel.spill_bytes else "",
        )


def _occupancy_text(kernel: KernelFacts) -> str:
    if kernel.occupancy is None:
        return "unknown"
    limit = f" (limited by {kernel.occupancy_limit})" if kernel.occupancy_limit else ""
    return f"{kernel.occupancy:.0%}{'*' * (kernel.threads is None)}{limit}"
