"""Runs skyeval's commands in this process, which spares a test the start of an interpreter."""

import json
from contextlib import chdir
from unittest import mock

from click.testing import CliRunner

from skyeval.cli.main import main


def command(service, *arguments, status=0, input=None):
    """With the environment and folder of a Service, which need not have been started."""
    # Logging that was set up here would go on writing to the runner's closed stream.
    with chdir(service.folder), mock.patch("skyeval.app.logs.configure_logs"):
        done = CliRunner().invoke(main, list(map(str, arguments)), input, service.env, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def command_json(service, *arguments, status=0):
    return json.loads(command(service, *arguments, "--json", status=status).stdout)
