"""What winners were measured under, which tells whether they still hold."""

import msgspec


class Conditions(msgspec.Struct, frozen=True, omit_defaults=True):
    space: str
    nvcc: str
    driver: str = ""
    compiled_from: str = ""  # see `Fingerprints`. Winners without it count as stale
    lacked_memory: bool = False  # some candidate could not be timed, so the search is not over

    def changes(self, now: "Conditions") -> list[str]:
        """As users know them. The driver is left out, since a machine that only builds may have none."""
        differs = {
            "the kernel" if self.compiled_from else "perhaps the kernel": self.compiled_from != now.compiled_from,
            "[tune]": self.space != now.space,
            "nvcc": self.nvcc != now.nvcc,
        }
        return [name for name in differs if differs[name]]
