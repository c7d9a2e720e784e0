"""skyeval's metrics are global to the process, and other tests move them."""

from skyeval import metrics


def zero_metrics():
    for metric in vars(metrics).values():
        if hasattr(metric, "_labelnames") and not isinstance(metric, type):
            if metric in (metrics.DROPPED, metrics.ERRORS):
                for sample in metric.collect()[0].samples:
                    metric.labels(**sample.labels).set(0)
            elif metric._labelnames:
                metric.clear()
            else:
                metric._metric_init()
