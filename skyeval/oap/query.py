"""A client of the OAP's GraphQL API."""

from collections.abc import Mapping
from datetime import datetime, tzinfo
from typing import Any

from skyeval.oap.http import OapError, OapPort
from skyeval.oap.rules import Version, parse_version
from skyeval.settings.environment import Settings

# How a Duration spells its two ends at each step, in the OAP's time zone.
TIME_FORMATS = {
    "DAY": "%Y-%m-%d",
    "HOUR": "%Y-%m-%d %H",
    "MINUTE": "%Y-%m-%d %H%M",
    "SECOND": "%Y-%m-%d %H%M%S",
}


class OapQuery(OapPort):
    """Every failure is a UserError that names the address and the cause."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, "oap_query_url")

    async def run(
        self, document: str, variables: Mapping[str, Any] | None = None, **options: Any
    ) -> dict[str, Any]:
        """The reply's `data`. The options are `timeout` and `credential`."""
        body = {"query": document, "variables": variables or {}}
        match await self.call("POST", "/graphql", json=body, **options):
            case {"errors": [{"message": message}, *_]}:
                raise OapError(f"the OAP at {self.url} refused a query: {message}", 200)
            case {"data": dict(data)}:
                return data
        raise OapError(f"{self.url} does not answer as an OAP would: check {self.variable}", 200)

    async def version(self, **options: Any) -> Version:
        return parse_version(str((await self.run("{ version }", **options)).get("version")))

    async def time_zone(self, **options: Any) -> tzinfo:
        data = await self.run("{ getTimeInfo { timezone } }", **options)
        try:
            zone = datetime.strptime(data["getTimeInfo"]["timezone"], "%z").tzinfo
        except (KeyError, TypeError, ValueError):
            raise OapError(f"the OAP at {self.url} did not give its time zone", 200) from None
        assert zone
        return zone


def duration(start_ms: int, end_ms: int, zone: tzinfo, step: str = "SECOND") -> dict[str, str]:
    """A Duration that covers both instants."""
    start, end = (datetime.fromtimestamp(ms // 1000, zone) for ms in (start_ms, end_ms))
    return {
        "start": start.strftime(TIME_FORMATS[step]),
        "end": end.strftime(TIME_FORMATS[step]),
        "step": step,
    }
