"""Work built on the pipeline: backfills, experiments, monitoring and diagnosis."""
