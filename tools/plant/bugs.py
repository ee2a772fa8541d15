"""The planted bugs. Each has a name, a check, what that check must report, and an edit."""

from dataclasses import dataclass

import checks
from checks import CONFORMANCE, SIMULATOR, Check
from edits import Edit, after, before, swap


@dataclass(frozen=True)
class Bug:
    name: str
    check: Check
    expected: str
    edit: Edit
    # It takes a minute, and runs only when it is named.
    is_slow: bool = False

    @property
    def switch(self) -> str:
        return f"{self.name}.{self.check.name}"


def grant_early(condition: str) -> Edit:
    """Ends each `grant` of a `slice` that meets the condition, without asking its owner."""
    return after(
        "coordinator/core/src/group/grants.rs",
        "fn reconcile(&mut self, shard: ShardIndex, tx: &mut Tx) {",
        f"""let ended = self.grants_of(shard).filter(|&(slice, grant)| {condition});
        for slice in Vec::from_iter(ended.map(|(slice, _)| slice)) {{
            self.end_grant(slice, End::Released, tx);
        }}""",
    )


NEVER_SPLIT = swap("coordinator/core/src/planner/mod.rs", "self.share_backlogs()", "Plan::new()")
NEVER_SET_ASIDE = swap(
    "sdk/logic/src/consumer/reader/outcomes.rs",
    "self.grant.order == GroupOrder::Key",
    "false",
    within="self.grant.order == GroupOrder::Key || it.run().is_some()",
)

# fmt: off
BUGS = [
    # A rule in Lua takes two: the simulator needs it in the model, and the model needs it in the script.
    Bug("commit-fence", SIMULATOR, "one-owner", swap(
        "tools/model/src/read.rs", "self.check_claim(&commit.grant)?;",
        "match self.check_claim(&commit.grant) { Err(Denied::Fenced) => {} other => { other?; } }")),
    Bug("commit-fence", CONFORMANCE, "Commit", after(
        "sdk/shard/src/lua/commit.lua", "local denied, group = check_claim()",
        """if denied == 'fenced' then
          denied, group = nil, parse_group(call('HGET', guard, group_field))
          group.own = group
        end""")),

    Bug("seal", SIMULATOR, "key-order", swap(
        "tools/model/src/append.rs", "generation == guard.generation && sealed", "false")),
    Bug("seal", CONFORMANCE, "Append", before(
        "sdk/shard/src/lua/admission.lua", "opens = state.gate",
        "if state.gate == 'sealed' and generation == state.generation then state.gate = 'open' end")),

    Bug("repeat-check", SIMULATOR, "stored-once", swap(
        "tools/model/src/append.rs", "append.sequence == last.sequence", "false",
        within="filter(|_| append.sequence == last.sequence)")),
    Bug("repeat-check", CONFORMANCE, "Append", swap(
        "sdk/shard/src/lua/sequence.lua", "step == 0", "false", within="if step == 0 then")),

    # Judges a batch by its first record, and so trims one that a group is still inside.
    Bug("trim-in-batch", SIMULATOR, "no-loss", swap(
        "tools/model/src/stream.rs", "oldest.id()", "oldest.0[0].id", within="may_remove(oldest.id(),")),
    Bug("trim-in-batch", CONFORMANCE, "Trim", swap(
        "sdk/shard/src/lua/remove.lua", "oldest[1]", "first_id(oldest[1], records_in(oldest))",
        within="may_remove(oldest[1],")),

    # Takes a commit that relies on held records which a rollback has taken.
    Bug("commit-updates", SIMULATOR, "no-loss", swap(
        "tools/model/src/read.rs", "own.progress.updates >= commit.progress.updates", "true")),
    Bug("commit-updates", CONFORMANCE, "Commit", swap(
        "sdk/shard/src/lua/commit.lua", "own.updates < tonumber(updates)", "false")),

    # Commits records that only a notification has shown, which may have come from a deposed primary.
    Bug("confirm-notified", checks.TRANSCRIPTS, "a_commit_that_is_due_stops_before_the_unconfirmed_records",
        swap("sdk/logic/src/consumer/reader/state.rs", "limit.end < prefix.end", "false")),

    Bug("linearizable-read", checks.PARTITION, "durable-metadata", before(
        "coordinator/server/src/leader/leadership.rs",
        "self.confirm(deadline).await?;\n        self.state.read_stale(view)",
        "return self.state.read_stale(view);")),

    # Keeps what the leader has seen of the shards in its memory alone.
    Bug("checkpoint", checks.BLACKOUT, "reported-loss", swap(
        "coordinator/core/src/reconciler/incidents.rs",
        "actions.extend(checkpoints(state, trackers).map(Action::Propose));",
        "drop(checkpoints(state, trackers));")),

    # Takes any replica's confirmation for enough, and asks nobody whether there is a failover.
    Bug("switchover-witness", checks.SWITCHOVER, "safe-switchover", swap(
        "sdk/redis/src/confirm.rs", "Confirmations { confirmed, known }",
        "Confirmations { confirmed, known: confirmed }", within="Confirmations { confirmed, known };")),

    # Takes a batch for read once the position is inside it.
    Bug("resume-in-batch", checks.PACKED, "no-loss", before(
        "sdk/shard/src/lua/claim.lua", "local count = ",
        "own.position = (entry_holding(own.position) or { own.position })[1]")),

    # Delivers an inherited key's later records first, and its queue once there is nothing else.
    Bug("held-first", SIMULATOR, "key-order", swap(
        "sdk/logic/src/consumer/held/updates.rs", "(held.after, held.key)",
        "(rsc_protocol::EntryId { ms: u64::MAX, seq: 0 }, held.key)")),

    # Gives a held record the generation that it is delivered in, so its sequence changes when its key moves.
    Bug("held-sequence", SIMULATOR, "key-order", swap(
        "sdk/logic/src/consumer/reader/sequences.rs", "generation", "self.grant.generation.max(generation)",
        within="incarnation, generation, record")),

    Bug("set-aside", SIMULATOR, "key-isolation", NEVER_SET_ASIDE),
    Bug("set-aside-drill", checks.FAILING_KEYS, "key-isolation", NEVER_SET_ASIDE, is_slow=True),

    # Publishes as soon as one shard is sealed, and takes the others' last known ids for their cuts.
    Bug("seal-all", SIMULATOR, "one-owner", before(
        "coordinator/core/src/reconciler/stream.rs", "if round.left.is_empty() {",
        """let sealing = stream.reshard.as_ref().is_some_and(|it| it.sealing);
        if sealing && self.kept(stream).any(|(_, work)| work.cut.is_some()) {
            let last = |work: &ShardTracker| work.view.as_ref().map(|view| view.last).unwrap_or_default();
            let cuts = self.kept(stream).map(|(index, work)| (index, last(work))).collect();
            return review.propose.push(Finding::Synced { spec_version: stream.spec_version, cuts });
        }""")),

    # Moves a group on as soon as one shard is read to its cut.
    Bug("barrier", SIMULATOR, "key-order", before(
        "coordinator/core/src/reconciler/groups.rs", "if from >= layout.published() || reached().any(",
        "if from < layout.published() && reached().any(|reached| reached > from) { return from.next(); }")),

    Bug("revoke-first", SIMULATOR, "one-owner", grant_early(
        "self.target.owner(slice).is_some_and(|owner| *owner != grant.holder)")),

    # Grants the halves of a split, or a merged slice, while the grants that they overlap last.
    Bug("overlap", SIMULATOR, "one-owner", grant_early(
        "self.target.has(shard) && self.target.slices_of(shard).all(|(it, _)| it != slice)")),

    # Grants a new generation's shards while the held keys are still where the last one had them.
    Bug("move-first", SIMULATOR, "key-order", swap(
        "coordinator/core/src/group/mod.rs", "to != self.generation && self.may_have_slices()", "false")),

    # Lets an SDK that knows no slices join a group that has some.
    Bug("old-member", SIMULATOR, "key-order", swap(
        "coordinator/core/src/heartbeat.rs", "body.key_order == Some(true)", "true")),

    Bug("split", SIMULATOR, "elastic-drain", NEVER_SPLIT),
    Bug("split-drill", checks.BACKLOG, "elastic-drain", NEVER_SPLIT, is_slow=True),

    # Commits the outputs of records beyond the prefix, and not their acknowledgements.
    Bug("outputs-ahead", SIMULATOR, "exactly-once", swap(
        "sdk/logic/src/consumer/outputs.rs", "id > through", "false", within="|&id| id > through")),
    Bug("carry-marks", SIMULATOR, "exactly-once", swap(
        "sdk/logic/src/source/relay.rs", "mark.number > floor", "false",
        within="|mark| mark.number > floor")),
    Bug("stage-restart", SIMULATOR, "exactly-once", swap(
        "sdk/logic/src/consumer/reader/requests.rs",
        "self.outputs.as_mut().map(std::mem::take).is_some()", "false")),

    # Gives each run of a named producer marks of its own, so a new one does not see what the last one stored.
    Bug("run-marks", checks.PIPELINE, "exactly-once", swap(
        "sdk/shard/src/lua/relay.lua", "field", "field .. holder", within="= field, { after")),

    # Lets every responder run a request that is for one, with no claim.
    Bug("request-claim", checks.TOOLKIT, "requests", swap(
        "sdk/toolkit/src/requests/caller.rs", "true", "false", within="self.call(request, true, take)")),

    # Stores what was loaded although a write has ended the loader's lease.
    Bug("load-lease", checks.TOOLKIT, "caches", swap(
        "sdk/toolkit/src/cache/lua/partition.lua", "holder == caller and stamp == claimed", "true")),

    # Gives a stream the shards that its load needs, whatever its maximum.
    Bug("autoscale-range", SIMULATOR, "autoscale", swap(
        "coordinator/core/src/autoscaler/mod.rs", "needed.max(min).min(max)", "needed.max(min)")),

    # A new leader does not look for the streams that are autoscaled.
    Bug("autoscale-leader", checks.RISE, "autoscale", swap(
        "coordinator/core/src/leader/autoscaling.rs",
        "state.streams.keys().for_each(|name| all.track(state, name, now));", ""), is_slow=True),

    # Balances by the rates of records alone, as if all members had one speed.
    Bug("balance-speed", SIMULATOR, "balance", swap(
        "coordinator/core/src/leader/balancing.rs",
        "grown(|it| it.quickest_us)", "grown(|it| it.records * 4000)")),

    # Moves shards for any gain, however small or uncertain.
    Bug("balance-steady", SIMULATOR, "balance", swap(
        "coordinator/core/src/planner/balance.rs", "1.0 + gain", "1.0 + 0.0 * gain")),

    # Never measures a group.
    Bug("balance-drill", checks.SLOW_MEMBER, "balance", swap(
        "coordinator/core/src/leader/planning.rs", "load >= limits::MEASURED_PERCENT", "load == u32::MAX"),
        is_slow=True),

    # Takes a client's report of a loss out of the guard, and does nothing with it.
    Bug("client-report", SIMULATOR, "reported-loss", swap(
        "coordinator/core/src/reconciler/verifier.rs", "verified.loss.map(Symptom::Verified)",
        "verified.loss.filter(|it| *it == Evidence::Watermark).map(Symptom::Verified)")),

    # Believes the other Sentinels while one is promoting a replica.
    Bug("sentinel-witness", SIMULATOR, "safe-switchover", swap(
        "sdk/protocol/src/replication.rs", "reports.iter().any(|report| report.is_promoting)", "false")),
]
# fmt: on
