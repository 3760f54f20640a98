// The states of backend.GuardStatus.

const headlines: Record<string, string> = {
  watching: "Watching",
  yielding: "Giving way",
  paused: "Paused",
  unloaded: "Unloaded",
  unavailable: "Unavailable",
};

export const guardHeadline = (state: string) => headlines[state] ?? state;

export const isGivingWay = (state: string) => ["yielding", "paused", "unloaded"].includes(state);
