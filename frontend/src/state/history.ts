// The sidebar's list of conversations.

import { signal } from "@preact/signals";
import { Chats, type Listed, messageOf } from "../bridge";

const pageSize = 60;

export const query = signal("");
export const listing = signal<{ query: string; items: Listed[]; more: boolean; error?: string } | undefined>(undefined);

let wanted = pageSize;
let latest = 0;

export async function relist(): Promise<void> {
  const [ticket, asked] = [++latest, query.value];
  try {
    const items = await Chats.List(asked, 0, wanted + 1);
    if (ticket === latest) listing.value = { query: asked, items: items.slice(0, wanted), more: items.length > wanted };
  } catch (error) {
    if (ticket === latest) listing.value = { query: asked, items: [], more: false, error: messageOf(error) };
  }
}

export function search(text: string): void {
  query.value = text;
  wanted = pageSize;
  void relist();
}

export function listMore(): void {
  wanted *= 2;
  void relist();
}
