# The mean score of each model and task, in parts per million. OAP 11.1 has this rule built in.
metricPrefix: gen_ai_model
expSuffix: instance(['provider_name'], ['model_name'], Layer.VIRTUAL_GENAI)
metricsRules:
  - name: evaluation_score_ppm
    exp: gen_ai_model_evaluation_score_ppm.avg(['provider_name', 'model_name', 'task_name'])
