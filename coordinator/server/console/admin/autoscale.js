// The fields that set up autoscaling, for a new stream and for one that exists.

import { field, input, select } from "../lib/parts.js";
import { entry } from "./task.js";

/** @typedef {Pick<StreamSettings, "autoscale" | "targetRate" | "autoscaleDryRun">} Settings */

/** @type {Settings} */
const DEFAULTS = { autoscale: "off", targetRate: 10000, autoscaleDryRun: false };

/**
 * The fields, and the settings that were edited.
 * @param {Settings} [now]
 */
export function autoscaleFields(now = DEFAULTS) {
  /** @type {Partial<Settings>} */
  const changes = {};
  const [typed, setRange] = entry("autoscale", now.autoscale);
  const range = typed.trim() || "off";
  if (range !== now.autoscale) changes.autoscale = range;
  const rangeField = field(
    "Autoscale",
    input(typed, setRange),
    "A range such as 2..16, in which the stream follows its write rate, or off.",
  );
  if (range === "off") return { changes, fields: [rangeField] };

  const [target, setTarget] = entry("target rate", String(now.targetRate));
  if (target && Number(target) !== now.targetRate) changes.targetRate = Number(target);
  const [mode, setMode] = entry("autoscale mode", now.autoscaleDryRun ? "advise" : "scale");
  if ((mode === "advise") !== now.autoscaleDryRun) changes.autoscaleDryRun = mode === "advise";
  const modes = select(mode, setMode, [
    ["scale", "Reshards"],
    ["advise", "Only advises"],
  ]);
  const targetInput = input(target, setTarget, { type: "number", min: 1, required: true });
  return {
    changes,
    fields: [
      rangeField,
      field("Target rate", targetInput, "Records a second for one shard."),
      field("The autoscaler", modes),
    ],
  };
}
