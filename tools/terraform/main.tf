# Brings one stream and its groups to what is declared, with `rscctl apply`.
#
# Credentials come from the environment alone, so none reaches a plan, the state or a command line. Variables reach
# the shell only as environment variables, and the declaration only as quoted strings, so all of them stay text.

terraform {
  required_version = ">= 1.6"
}

# No other built-in can make a request during a plan. The coordinator answers in the form of a state file.
data "terraform_remote_state" "actual" {
  count   = var.plan_username == null ? 0 : 1
  backend = "http"
  config = {
    address                   = "${trimsuffix(trimspace(split(",", var.url)[0]), "/")}/coord/v1/streams/${urlencode(var.name)}/terraform-state"
    username                  = var.plan_username
    client_ca_certificate_pem = var.ca_file == null ? null : file(var.ca_file)
  }
}

locals {
  stream = {
    name         = var.name
    shards       = var.shards
    key-layout   = var.key_layout
    keep         = var.keep
    retention    = var.retention_seconds == null ? null : "${var.retention_seconds}s"
    max-len      = var.max_len
    overflow     = var.overflow
    min-replicas = var.min_replicas
    format       = var.format

    autoscale         = var.autoscale
    target-rate       = var.target_rate
    autoscale-dry-run = var.autoscale_dry_run
  }

  groups = { for name, group in var.groups : name => {
    start-from   = group.start_from
    order        = group.order
    member-lease = group.member_lease_seconds == null ? null : "${group.member_lease_seconds}s"
  } }

  # A JSON string or number is also a TOML one.
  declaration = join("\n", flatten([
    "[[stream]]",
    [for key, value in local.stream : "${key} = ${jsonencode(value)}" if value != null],
    [for name, group in local.groups : [
      "[[stream.group]]",
      "name = ${jsonencode(name)}",
      [for key, value in group : "${key} = ${jsonencode(value)}" if value != null],
    ]],
  ]))

  # Null if the stream does not exist, or was not read.
  actual = var.plan_username == null ? null : jsondecode(data.terraform_remote_state.actual[0].outputs.stream)

  # As in `rscctl apply`, the autoscaler owns the count unless it only advises, or the stream is drained or is to be.
  is_autoscaled = local.actual == null ? false : alltrue([
    coalesce(try(lower(var.autoscale), null), try(local.actual.settings.autoscale, "off")) != "off",
    !coalesce(var.autoscale_dry_run, try(local.actual.settings.autoscaleDryRun, false)),
    var.shards > 0 && local.actual.shardCount > 0,
  ])

  compared = local.actual == null ? {} : {
    shards            = [local.is_autoscaled ? local.actual.shardCount : var.shards, local.actual.shardCount]
    key_layout        = [var.key_layout, local.actual.keyLayout]
    keep              = [var.keep, local.actual.settings.keep]
    retention_seconds = [var.retention_seconds, local.actual.settings.retentionMs / 1000]
    max_len           = [var.max_len, local.actual.settings.maxLen]
    overflow          = [var.overflow, local.actual.settings.overflow]
    min_replicas      = [try(lower(var.min_replicas), null), try(local.actual.settings.minReplicasAuto, false) ? "auto" : tostring(local.actual.settings.minReplicas)]
    format            = [try(lower(var.format), null), try(local.actual.settings.format, "plain")]
    autoscale         = [try(lower(var.autoscale), null), try(local.actual.settings.autoscale, "off")]
    target_rate       = [var.target_rate, try(local.actual.settings.targetRate, 0)]
    autoscale_dry_run = [try(tostring(var.autoscale_dry_run), null), tostring(try(local.actual.settings.autoscaleDryRun, false))]
  }

  # An older coordinator has no such output.
  group_drift = flatten([
    for group in jsondecode(try(data.terraform_remote_state.actual[0].outputs.groups, "[]")) : [
      for name, pair in {
        order                = [try(lower(var.groups[group.consumerGroup].order), null), group.order]
        member_lease_seconds = [try(var.groups[group.consumerGroup].member_lease_seconds, null), group.memberLeaseMs / 1000]
      } : "${name} of group ${group.consumerGroup} is ${pair[1]}" if pair[0] != null && pair[0] != pair[1]
    ]
  ])

  drift = var.plan_username == null ? [] : local.actual == null ? ["the stream does not exist"] : concat(
    [for name, pair in local.compared : "${name} is ${pair[1]}" if pair[0] != null && pair[0] != pair[1]],
    local.group_drift,
    [for name in setsubtract(keys(var.groups), local.actual.consumerGroups) : "group ${name} is missing"],
    [for name in setsubtract(local.actual.consumerGroups, keys(var.groups)) : "group ${name} is not declared" if var.delete_undeclared_groups],
  )

  environment = merge({ RSCCTL = var.rscctl, RSC_URL = var.url }, var.ca_file == null ? {} : { RSC_CA_FILE = var.ca_file })
}

# Stands for the stream's life. Only a new name replaces it, so no other change can delete the stream.
resource "terraform_data" "stream" {
  triggers_replace = var.name
  input            = { environment = local.environment, delete = var.delete_on_destroy }

  provisioner "local-exec" {
    when        = destroy
    environment = merge(self.input.environment, { STREAM = self.triggers_replace })
    command     = !self.input.delete ? "echo \"Stream $STREAM is kept.\"" : <<-SH
      said=$("$RSCCTL" stream delete --yes -- "$STREAM" 2>&1) && status=0 || status=$?
      printf '%s\n' "$said"
      case "$said" in *"\`$STREAM\` does not exist"*) ;; *) exit "$status" ;; esac
    SH
  }
}

resource "terraform_data" "apply" {
  depends_on = [terraform_data.stream]

  triggers_replace = {
    url         = var.url
    declaration = local.declaration
    prune       = var.delete_undeclared_groups
    # Unknown in a plan, which forces a run, and empty once applied, so that the next plan has nothing to undo.
    drift = length(local.drift) > 0 ? substr(timestamp(), 0, 0) : ""
  }

  provisioner "local-exec" {
    command     = "printf '%s\\n' \"$DECLARATION\" | \"$RSCCTL\" apply - --yes --wait${var.delete_undeclared_groups ? " --prune" : ""}"
    environment = merge(local.environment, { DECLARATION = local.declaration })
  }
}

# An apply asks nobody, so the plan says what the change will stop.
check "packing" {
  assert {
    condition     = try(join(" ", local.compared.format), "") != "packed plain"
    error_message = "Stream ${var.name} becomes packed: SDKs of release 0.1.0 stop there for good, and other Redis clients no longer see new records."
  }
}

# Names the differences, as a warning.
check "in_sync" {
  assert {
    condition     = local.actual == null || length(local.drift) == 0
    error_message = "Before this run, stream ${var.name} differed from its declaration: ${join("; ", local.drift)}."
  }
}
