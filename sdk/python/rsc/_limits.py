"""The bounds of the Python layer, with times in seconds. `rsc-bindings` has those of every language."""

# The most unsettled deliveries of one shard in iteration, unless set.
ITERATION_PARALLELISM = 1024
# The least time between two tracebacks of one handler with one type of exception.
TRACEBACK_INTERVAL = 60.0
# How soon a change of a logger's level reaches the native module.
LOG_LEVEL_INTERVAL = 5
# How long `on_lost` waits for cancelled handlers.
CANCEL_WAIT = 0.2
# How long a throwaway cluster may take to stop.
CLUSTER_STOP = 15.0
