"""What the API answers, beside runs, comparisons and histories. The client reads the same models."""

from pydantic import BaseModel, Field


class Receipt(BaseModel):
    id: str
    project: str
    created: bool = Field(description="False if this run was stored already.")


class TokenInfo(BaseModel):
    name: str
    project: str | None = Field(description="null is every project.")
    read_only: bool
