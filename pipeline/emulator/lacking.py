"""The error for what the emulator lacks."""

from pipeline.errors import PipelineError


class CannotEmulate(PipelineError):
    """nvcc accepts this code, but the emulator has no way to run it. That says nothing of whether it is right."""

    def __init__(self, what: str) -> None:
        self.what = what
        super().__init__(f"the emulator can't run {what}")
