"""The `alerts` section. docs/alerts.md explains each key."""

from typing import Annotated

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    SecretStr,
)

from skyeval.settings.judge import HeaderName, HeaderValue, http_url
from skyeval.settings.section import Section
from skyeval.settings.values import Name, Several


def _address(text: str) -> str:
    try:
        return http_url(text)
    except ValueError:
        raise ValueError("write a URL such as https://example.com/path, with no user or password") from None


def _secret_address(secret: SecretStr) -> SecretStr:
    return SecretStr(_address(secret.get_secret_value()))


# A placeholder whose variable is unset comes out empty.
_Trimmed = BeforeValidator(lambda value: value.strip() or None if isinstance(value, str) else value)


class AlertSettings(Section):
    model_config = ConfigDict(str_strip_whitespace=True)

    enabled: bool = True
    min_drop: float = Field(0.03, gt=0, lt=1)
    ignore_tasks: Several[Name] = ()
    webhook: Annotated[Annotated[SecretStr, AfterValidator(_secret_address)] | None, _Trimmed] = None
    webhook_headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    console_url: Annotated[Annotated[str, AfterValidator(_address)] | None, _Trimmed] = None
    rescore_hours: PositiveFloat = 24
    max_rescores_per_day: NonNegativeInt = 2000

    def watches(self, task: str) -> bool:
        return self.enabled and task not in self.ignore_tasks
