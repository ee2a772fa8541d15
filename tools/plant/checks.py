"""The checks that must catch the bugs: what each runs, and the line by which it names what it caught."""

from dataclasses import dataclass

# The simulator must catch each bug within the seeds that `make test` passes. It stops at the first catch, so
# the margin costs nothing, and it is needed: any change to the product reshuffles what each seed does.
SEEDS = 600
# It passes this many with no bug on, to show that the copy works.
CLEAN_SEEDS = 60


@dataclass(frozen=True)
class Check:
    """In its arguments and its line, {expected} is what a bug must break, and {out} an empty directory."""

    name: str
    # As Cargo selects it: ("--bin", NAME), ("--test", SUITE), or ("--lib", CRATE) for a crate's unit tests.
    program: tuple[str, str]
    arguments: str
    line: str
    # With no bug on, if they differ.
    clean_arguments: str = ""
    # It starts no server and reads no clock, so it may wait for a core as long as it takes.
    is_simulated: bool = False
    needs_root: bool = False


def chaos(name: str, options: str, needs_root: bool = False) -> Check:
    """A run of the harness, whose program is also its coordinators and clients."""
    arguments = "run --seed 1 --out {out} " + options
    return Check(name, ("--bin", "rsc-jepsen"), arguments, "^{expected} +violated", needs_root=needs_root)


SIMULATOR = Check(
    "simulator",
    ("--bin", "rsc-sim"),
    f"--jobs 1 --seeds {SEEDS} --until {{expected}}",
    "^seed [0-9]+ violates {expected} ",
    clean_arguments=f"--jobs 1 --seeds {CLEAN_SEEDS}",
    is_simulated=True,
)
TRANSCRIPTS = Check(
    "transcripts",
    ("--lib", "rsc-logic"),
    "notifications::",
    r"^test .*::{expected} \.\.\. FAILED",
    is_simulated=True,
)
CONFORMANCE = Check(
    "conformance",
    ("--test", "sim"),
    "conformance",
    "^seed [0-9]+: the model differs from Redis on {expected}",
)

PARTITION = chaos("partition", "--time 8s --workloads metadata --faults partition-minority", needs_root=True)
BLACKOUT = chaos("blackout", "--time 0s --redis sentinel --workloads records --faults blackout")
RISE = chaos("rise", "--time 0s --redis sentinel --workloads records --faults autoscale")
SLOW_MEMBER = chaos("slow-member", "--time 0s --redis sentinel --workloads records --faults slow-member")
SWITCHOVER = chaos(
    "switchover", "--time 0s --redis sentinel --replicas 2 --workloads records --faults sentinel-failover"
)
# At this rate the handlers are behind, so many grants end inside a batch.
PACKED = chaos(
    "packed",
    "--time 10s --redis sentinel --format packed --rate 300 --workloads records --faults kill-consumer",
)
# At this rate a killed run has nearly always stored lines beyond its floor.
PIPELINE = chaos(
    "pipeline", "--time 6s --redis sentinel --rate 100 --workloads pipeline --faults kill-pipeline,reshard"
)
TOOLKIT = chaos("toolkit", "--time 5s --redis sentinel --workloads toolkit --faults freeze-follower")
BACKLOG = chaos("backlog", "--time 0s --redis sentinel --format packed --workloads keys --faults backlog")
FAILING_KEYS = chaos(
    "failing-keys", "--time 0s --redis sentinel --format packed --workloads keys --faults failing-keys"
)
