"""The parts of the benchmark, in the order in which they run."""

from . import apds, checks, goals, ingest, large, mcr_aca, policy, stages, traffic

TIMED = (
    stages.describe_machine,
    goals.measure_medium,
    goals.measure_tiny,
    goals.measure_report,
    goals.measure_days,
    goals.measure_nightly,
    large.measure_large,
    large.estimate_sizing,
    stages.measure_run,
    traffic.measure_traffic,
    stages.measure_growth,
    large.measure_wan,
    stages.measure_submit,
    stages.measure_quality,
    ingest.measure_ingest,
    stages.measure_relays,
    ingest.measure_formats,
)
# The results of these parts do not depend on the machine's load.
LOAD_INDEPENDENT = (
    stages.measure_hard_datasets,
    policy.measure_policy,
    ingest.measure_flood,
    mcr_aca.measure_parameters,
    mcr_aca.measure_class_counts,
    mcr_aca.measure_rounds,
)
ON_PUBLIC_DATA = (
    apds.measure_segments,
    apds.measure_partitioned,
    apds.measure_periods,
    checks.check_taxis,
    checks.check_valleybike,
)
