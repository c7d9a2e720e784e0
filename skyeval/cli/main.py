"""The entry point. A command's module is imported only when it runs, so each one starts fast."""

from importlib import import_module
from typing import Any

import click

from skyeval.model import UserError

COMMANDS = (
    "serve",
    "demo",
    "doctor",
    "records",
    "explain",
    "evaluate",
    "retry",
    "forget",
    "oap-config",
    "install",
    "evaluators",
    "rules",
    "backfill",
    "experiment",
    "scores",
    "compare",
    "labels",
    "alerts",
    "move-store",
)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(import_module(f"skyeval.cli.{name}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="skyeval")
def main() -> None:
    """Score the answers of LLM applications that Apache SkyWalking traces."""
