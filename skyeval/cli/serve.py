"""skyeval serve"""

import gc

import click


@click.command()
def serve() -> None:
    """Receive spans, judge them and report the results, until SIGTERM or Ctrl-C.

    \b
    Settings come from the environment (docs/settings.md). The usual ones:
      SW_AI_EVALUATION_OAP_ADDRESS   the OAP's gRPC host:port
      SW_AI_EVALUATION_GRPC_LISTEN   where agents connect (127.0.0.1:11810)
      SW_AI_EVALUATION_CONFIG        the path of ai-evaluation.yml
      AI_EVALUATION_ENDPOINT, AI_EVALUATION_MODEL, AI_EVALUATION_API_KEY   the judge
    """
    import uvloop

    from skyeval.app import server
    from skyeval.app.logs import configure_logs
    from skyeval.settings.environment import load_settings

    settings = load_settings()
    configure_logs(settings.log_level)
    gc.set_threshold(20_000, 20, 20)  # the default spends a tenth of the CPU on values that form no cycles
    uvloop.run(server.serve(settings))
