import { computed } from "@preact/signals";
import { app } from "../state/app";

/** What the model is doing for a client of the API, in words; "" for nothing. */
export const clientWork = computed(() => {
  const { api, loaded, guard } = app.value;
  if (!api.activity) return "";
  if (guard.state === "paused" || guard.state === "unloaded") return "A client’s reply is paused for other apps";
  return api.activity === "generating" && loaded
    ? `${loaded.name} is answering a client`
    : "Loading a model for a client";
});
