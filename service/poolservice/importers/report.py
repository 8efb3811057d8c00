"""What an import tells its user."""

from pydantic import BaseModel, Field

_KINDS_OF_NOTE = 50


class Note(BaseModel):
    cause: str
    count: int = Field(description="How often it applied.")
    first: str = Field(description="The first file and case.")


class ImportReport(BaseModel):
    files: dict[str, int] = Field(default={}, description="How many of each format.")
    commits: int = 0
    runs: int = 0
    created: int = Field(default=0, description="Runs that were not stored already.")
    results: int = Field(default=0, description="Cases with a value.")
    failed: int = Field(default=0, description="Cases that are stored as failed or wrong.")
    left_out: int = Field(default=0, description="Cases that are not stored. `notes` say why.")
    notes: list[Note] = []

    def note(self, cause: str, where: str, count: int = 1) -> None:
        if known := next((note for note in self.notes if note.cause == cause), None):
            known.count += count
        elif len(self.notes) < _KINDS_OF_NOTE:
            self.notes.append(Note(cause=cause, count=count, first=where))
