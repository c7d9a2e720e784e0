# Results under the service that called the model, by model and task.
metricPrefix: meter_skyeval_caller
expSuffix: service(['service_name'], Layer.GENERAL)
metricsRules:
  # The mean of SCORE tasks, in parts per million.
  - name: score_ppm
    exp: skyeval_score_ppm.avg(['service_name', 'model_name', 'task_name'])
  # The share of BOOLEAN tasks that were true, in parts per million.
  - name: pass_ppm
    exp: skyeval_pass_ppm.avg(['service_name', 'model_name', 'task_name'])
  # 1 in each minute of a regression.
  - name: regression
    exp: skyeval_regression.avg(['service_name', 'model_name', 'task_name'])
