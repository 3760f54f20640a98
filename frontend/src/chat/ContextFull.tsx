import { type Figures, Memory, type Turn } from "../bridge";
import { Notice } from "../controls/Notice";
import { count, size } from "../format";
import { attempt } from "../state/app";
import { configure, editing, newChat, regenerate, thread } from "../state/chat";
import { restoreDraft } from "../state/draft";
import { gauge } from "../state/memory";

const budgetStep = 64 * 2 ** 20;

/** The ways on, when a conversation no longer fits the model's context or the budget. */
export function ContextFull({ turn, figures }: { turn: Turn; figures: Figures }) {
  const { conversation, turns } = thread.value;
  const question = turns.at(-2);
  const hasEarlier = turns.length > 2;
  // The least budget leaves no room for the reply.
  const raised = Math.ceil((figures.least_budget * 1.25) / budgetStep) * budgetStep;
  const limit = figures.least_budget > 0 ? "the memory budget holds" : "the model can read";
  const message =
    turn.status === "full" && figures.prompt_tokens > 0
      ? `This conversation has ${count(figures.prompt_tokens, "token")}, which is more than ${limit}`
      : turn.error || figures.notice;

  async function dropOldest() {
    await configure(conversation.id, { drop_oldest: true });
    regenerate(turn);
  }

  async function raiseBudget() {
    await Memory.SetBudget(raised);
    regenerate(turn);
  }

  function startAgain() {
    if (question && turn.status === "full") restoreDraft("", question.content, question.attachments);
    newChat();
  }

  return (
    <Notice title="The context is full" message={message}>
      {hasEarlier && !conversation.drop_oldest && (
        <button onClick={() => attempt(dropOldest())}>Leave out the oldest messages</button>
      )}
      {raised > 0 && raised <= (gauge.value?.total ?? 0) && (
        <button onClick={() => attempt(raiseBudget())}>Raise the budget to {size(raised)}</button>
      )}
      <button onClick={() => (editing.value = question?.id ?? "")}>Shorten the message</button>
      {hasEarlier && <button onClick={startAgain}>Start a new chat</button>}
    </Notice>
  );
}
