package menu

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func TestAnyNameCrossesThePipeAndNoiseDoesNot(t *testing.T) {
	want := []Click{{Load, "a\n{\"action\":\"quit\"}\n"}, {Load, "日本 _&<b>" + strings.Repeat("x", 1<<17)}, {Action: Unload}}
	var pipe bytes.Buffer
	for _, click := range want {
		pipe.WriteString("failed to remove temp icon file\n")
		if err := json.NewEncoder(&pipe).Encode(click); err != nil {
			t.Fatal(err)
		}
	}
	pipe.WriteString(`{"action":"qu`)
	if got := slices.Collect(Lines[Click](&pipe)); !slices.Equal(got, want) {
		t.Errorf("got %.60q", got)
	}
}

func TestWhatAStateShows(t *testing.T) {
	long := strings.Repeat("語", 60) + "-4bit"
	for _, c := range []struct {
		state        State
		icon, status string
	}{
		{State{}, "idle", "No Model Loaded"},
		{State{Working: true, LoadedBytes: 5}, "working", "No Model Loaded"},
		{State{Loaded: "olmoe", LoadedBytes: 3 << 29}, "idle", "olmoe · 1.5 GiB"},
		{State{Loaded: "a_b\n\x00c"}, "idle", "a_b  c"},
		{State{Loaded: "olmoe", Working: true, ShortOfMemory: true}, "short", "olmoe · short of memory"},
		{State{Loaded: "olmoe", LoadedBytes: 1 << 30, Working: true, Guard: "yielding"}, "yielding", "olmoe · 1.0 GiB · giving way to other apps"},
		{State{Loaded: "olmoe", ShortOfMemory: true, Guard: "paused"}, "paused", "olmoe · paused for other apps"},
		{State{Resting: "olmoe", Guard: "unloaded"}, "unloaded", "olmoe · unloaded for other apps"},
		{State{Resting: "olmoe", Guard: "watching"}, "idle", "olmoe · unloaded until the next message"},
		{State{Loaded: "olmoe", Working: true, Guard: "unavailable"}, "working", "olmoe"},
		{State{Loaded: "olmoe", Working: true, Serving: true}, "working", "olmoe · working for an API client"},
		{State{Resting: "olmoe", Working: true, Serving: true}, "working", "olmoe · working for an API client"},
		{State{Loaded: long}, "idle", strings.Repeat("語", 24) + "…" + strings.Repeat("語", 19) + "-4bit"},
	} {
		if icon, status := c.state.Icon(), c.state.Status(); icon != c.icon || status != c.status {
			t.Errorf("%+v shows %s, %q", c.state, icon, status)
		}
	}
}
