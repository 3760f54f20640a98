"""Find a peer's best settings with short trials, which are kept in the work folder until the peer is built again."""

import json
import sys

from peers import Options, Peer, Settings, Task


def spelled(settings: Settings) -> str:
    return ", ".join(value if name == "format" else f"{name} {value}" for name, value in settings.items())


def trial(peer: Peer, task: Task, settings: Settings) -> float:
    file = peer.work / f"{peer.name}.trials.json"
    current = file.exists() and file.stat().st_mtime > peer.executable.stat().st_mtime
    trials: dict[str, float] = json.loads(file.read_text()) if current else {}
    key = f"{task.prompt} + {task.tokens} tokens{', cold' if task.cold else ''}: {spelled(settings)}"
    if key not in trials:
        try:
            trials[key] = peer.speed(task, settings)
        except SystemExit as failure:  # not kept: the cause may pass
            print(f"{peer.name} cannot run {key}: {failure}", file=sys.stderr, flush=True)
            return 0
        print(f"trying {peer.name}, {key}: {trials[key]:.1f} tokens/s", file=sys.stderr, flush=True)
        file.write_text(json.dumps(trials, indent=1))
    return trials[key]


def ranked(peer: Peer, task: Task, options: Options, fixed: Settings | None = None) -> list[Settings]:
    """Change one option at a time, and keep each change that is faster. Return those that ran, the fastest first."""
    first = (fixed or {}) | {name: values[0] for name, values in options.items()}
    tried = [(trial(peer, task, first), first)]
    for name, values in options.items():
        changed = [tried[0][1] | {name: value} for value in values[1:]]
        tried += [(trial(peer, task, settings), settings) for settings in changed]
        tried.sort(key=lambda entry: -entry[0])
    if not tried[0][0]:
        raise SystemExit(f"{peer.name} ran with none of its settings. Its errors are above.")
    return [settings for speed, settings in tried if speed]
