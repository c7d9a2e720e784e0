# skyeval's own health, under each of its instances. Counts arrive as deltas, so they are summed.
metricPrefix: meter_skyeval_instance
expSuffix: instance(['service'], ['instance'], Layer.SO11Y_OAP)
metricsRules:
  - name: dropped_count
    exp: ai_evaluation_dropped_count.sum(['service', 'instance', 'reason']).downsampling(SUM)
  - name: error_count
    exp: ai_evaluation_error_count.sum(['service', 'instance', 'reason']).downsampling(SUM)
  - name: not_evaluated_count
    exp: skyeval_not_evaluated_count.sum(['service', 'instance', 'reason']).downsampling(SUM)
  - name: call_count
    exp: skyeval_call_count.sum(['service', 'instance']).downsampling(SUM)
  - name: evaluated_count
    exp: skyeval_evaluated_count.sum(['service', 'instance']).downsampling(SUM)
  - name: backlog
    exp: skyeval_backlog.sum(['service', 'instance'])
  - name: paused_judges
    exp: skyeval_paused_judges.sum(['service', 'instance'])
  # Mean latency is judge_time_ms / judge_request_count.
  - name: judge_request_count
    exp: skyeval_judge_request_count.sum(['service', 'instance']).downsampling(SUM)
  - name: judge_time_ms
    exp: skyeval_judge_time_ms.sum(['service', 'instance']).downsampling(SUM)
  - name: judge_latency_ms
    exp: skyeval_judge_latency_ms.sum(['le', 'service', 'instance']).histogram().histogram_percentile([50, 90, 99]).downsampling(SUM)
  - name: judge_tokens
    exp: skyeval_judge_tokens.sum(['service', 'instance', 'direction']).downsampling(SUM)
  # In millionths of the currency that the judge's prices are in.
  - name: judge_cost_micros
    exp: skyeval_judge_cost_micros.sum(['service', 'instance']).downsampling(SUM)
  - name: budget_used_ppm
    exp: skyeval_budget_used_ppm.sum(['service', 'instance'])
