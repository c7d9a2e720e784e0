"""The admin port of OAP 11, which holds meter rules and Horizon's templates."""

import asyncio
from hashlib import sha256
from typing import Any

import msgspec

from skyeval.oap.http import OapError, OapPort
from skyeval.oap.rules import METER_CATALOG
from skyeval.settings.environment import Settings

BUILT_IN_MODEL_RULE = "gen-ai-model"
APPLY_SECONDS = 240  # an OAP waits up to 180 for BanyanDB's nodes to learn a new metric
_TEMPLATES = "/ui-management/templates"


class Rule(msgspec.Struct, rename="camel"):
    name: str
    status: str = ""  # ACTIVE, INACTIVE, or BUNDLED for a file in the OAP's config folder
    content_hash: str | None = None
    last_apply_error: str | None = None
    bundled: bool = False  # there is such a file, whether or not it is overridden

    @property
    def is_on(self) -> bool:
        return self.status in ("ACTIVE", "BUNDLED")

    def holds(self, text: str) -> bool:
        return self.is_on and self.content_hash == sha256(text.encode()).hexdigest()


class _RuleList(msgspec.Struct):
    rules: list[Rule]


class OapAdmin(OapPort):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, "oap_admin_url")

    async def meter_rules(self) -> dict[str, Rule]:
        """The files need a call of their own: they drop out of the list soon after an OAP starts."""
        params = {"catalog": METER_CATALOG, "withContent": "false"}
        try:
            stored = msgspec.convert(await self.call("GET", "/runtime/rule/list", params=params), _RuleList)
            files = msgspec.convert(
                await self.call("GET", "/runtime/rule/bundled", params=params), list[Rule]
            )
        except (OapError, msgspec.ValidationError) as error:
            if isinstance(error, OapError) and error.status not in (404, 405):
                raise
            raise OapError(
                f"{self.url} is not the admin port of an OAP 11 (17128, with SW_RECEIVER_RUNTIME_RULE on):"
                f" check {self.variable}. An older OAP takes the files of `skyeval oap-config` instead",
                404,
            ) from None
        found = {file.name: Rule(file.name, "BUNDLED", file.content_hash, bundled=True) for file in files}
        return found | {rule.name: rule for rule in stored.rules if rule.status in ("ACTIVE", "INACTIVE")}

    async def put_rule(self, name: str, text: str, force: bool = False) -> None:
        """Return once it is stored and running. A change that would erase a metric's data is refused."""
        reply = await self._rule("POST", "addOrUpdate", name, text.encode(), force=str(force).lower())
        if not reply.get("applyId"):
            return
        for _ in range(APPLY_SECONDS * 4):
            status = await self._rule("GET", "status", name, applyId=reply["applyId"])
            if status.get("phase") in ("APPLIED", "DEGRADED"):  # the latter: a storage node lags behind
                return
            if status.get("phase") == "FAILED":
                raise OapError(f"the OAP could not apply {name}: {status.get('failureReason')}", 200)
            await asyncio.sleep(0.25)
        raise OapError(
            f"the OAP has not applied {name} after {APPLY_SECONDS} s: see its log, and run this again"
        )

    async def delete_rule(self, name: str) -> None:
        """Stored values stay until they expire."""
        await self._rule("POST", "inactivate", name)
        await self._rule("POST", "delete", name)

    async def _rule(self, method: str, action: str, name: str, body: bytes | None = None, **more: str) -> Any:
        params = {"catalog": METER_CATALOG, "name": name} | more
        return await self.call(
            method, f"/runtime/rule/{action}", params=params, data=body, timeout=APPLY_SECONDS
        )

    async def layer_template(self, layer: str) -> dict[str, Any] | None:
        """Horizon's envelope, with the template as its `content`; None until Horizon has made it."""
        try:
            row = await self.call("GET", f"{_TEMPLATES}/horizon.layer.{layer}")
        except OapError as error:
            if error.status == 404:
                return None
            raise
        try:
            return msgspec.json.decode(row["configuration"], type=dict[str, Any])
        except (msgspec.DecodeError, KeyError, TypeError):
            raise OapError(f"the OAP's {layer} template cannot be read: reset it in Horizon", 200) from None

    async def put_layer_template(self, layer: str, envelope: dict[str, Any]) -> None:
        # Horizon compares this text with its own, whose keys are sorted, to tell whether a layer was edited.
        text = msgspec.json.encode(envelope, order="sorted").decode()
        await self.call("PUT", _TEMPLATES, json={"id": f"horizon.layer.{layer}", "configuration": text})
        if await self.layer_template(layer) != envelope:  # an OAP can report success and store nothing
            raise OapError(f"the OAP did not keep the {layer} template: see its log, and run this again", 200)
