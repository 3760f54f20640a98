"""Writes transformers' float32 next-token log-probabilities for two published models into reference/.

Needs torch, transformers and 8 GB of memory, and downloads 3 GB on first use.
"""

import torch
import transformers
from fixture import HERE, write_json

MODELS = {
    "granite": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
TOP = 20

PROMPTS = [
    "The capital of France is",
    (
        "When the rain stopped, the miller walked up to the pond and raised the gate by a hand's width. "
        "The water ran down the channel, the wheel began to turn, and for the first time in a week he"
    ),
    (
        'def binary_search(items: list[int], target: int) -> int:\n    """Return the index of target, or -1."""\n'
        "    low, high = 0, len(items) - 1\n    while low <= high:\n        middle = (low + high) // 2\n"
        "        if items[middle] == target:\n            return"
    ),
    (
        "A canal cannot climb a hill, so its builders cut the slope into level stretches and join them with locks. "
        "A lock is a chamber with a pair of gates at each end. A boat going up enters through the lower gates, which "
        "close behind it. The keeper then opens small paddles in the upper gates, and water from the higher stretch "
        "flows in until the two levels match. Only then can the upper gates move, because until that moment the "
        "weight of the water holds them shut. No pump is needed at any point: gravity does all of the work.\n\n"
        "The price is paid in water. Every passage sends one chamber of it downhill, and none of it comes back. "
        "On a busy summer day the highest stretch of a canal may lose hundreds of chambers, so it must be fed from "
        "reservoirs in the surrounding hills. In dry years the companies made boats wait and pass in pairs, or let "
        "one boat go down only after another had come up, so that a single filling served them both. Some locks were "
        "given side ponds, which catch the upper half of the water as the chamber empties and return it when the "
        "chamber fills again.\n\n"
        "Where the hill was too steep for any of this, engineers turned to inclined planes and lifts, which carry "
        "the boat in a tank and use hardly any water at all. They were costly to build and often broke down. "
        "For most canals, therefore, the real limit on traffic was not the number of boats but the supply of"
    ),
]


def main() -> None:
    torch.set_grad_enabled(False)
    for name, repository in MODELS.items():
        # AutoTokenizer may rebuild the pipeline from a class's defaults; this class follows tokenizer.json.
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(repository)
        model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32).eval()
        cases = []
        for prompt in PROMPTS:
            tokens = tokenizer(prompt).input_ids
            best = model(torch.tensor([tokens])).logits[0, -1].log_softmax(-1).topk(TOP)
            top = [[token, round(value, 4)] for token, value in zip(best.indices.tolist(), best.values.tolist())]
            cases.append({"prompt": prompt, "tokens": tokens, "top": top})
            print(f"{name}: {len(tokens)} tokens, then {tokenizer.decode(top[0][0])!r}")
        write_json(HERE / "reference" / f"{name}.json", {"transformers": transformers.__version__, "cases": cases})


if __name__ == "__main__":
    main()
