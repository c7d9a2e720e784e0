"""The base of every section of ai-evaluation.yml."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Keys are the field names with hyphens, unless a field gives SkyWalking's own spelling as its alias."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        alias_generator=lambda name: name.replace("_", "-"),
        validate_by_name=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )
