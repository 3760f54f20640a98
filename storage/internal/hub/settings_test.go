package hub

import (
	"os"
	"path/filepath"
	"testing"
)

func TestSettingsFollowTheEnvironment(t *testing.T) {
	home := t.TempDir()
	for _, variable := range []string{
		"HF_HOME", "HF_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_ENDPOINT", "HF_HUB_OFFLINE", "XDG_CACHE_HOME",
	} {
		t.Setenv(variable, "")
	}
	if err := os.WriteFile(filepath.Join(home, "token"), []byte("hf_saved\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	want := SettingsFromEnvironment()
	want.Endpoint, want.Token, want.Offline = "https://huggingface.co", "", false
	for _, step := range []struct {
		variable, value string
		effect          func()
	}{
		{"HOME", home, func() { want.CacheDir = home + "/.cache/huggingface/hub" }},
		{"HF_HOME", "~/", func() { want.CacheDir, want.Token = home+"/hub", "hf_saved" }},
		{"HF_HUB_CACHE", "/models", func() { want.CacheDir = "/models" }},
		{"HF_TOKEN", "hf_given", func() { want.Token = "hf_given" }},
		{"HF_ENDPOINT", mirror + "/", func() { want.Endpoint = mirror }},
		{"HF_HUB_OFFLINE", "0", func() {}},
		{"HF_HUB_OFFLINE", "true", func() { want.Offline = true }},
	} {
		t.Setenv(step.variable, step.value)
		step.effect()
		if got := SettingsFromEnvironment(); got != want {
			t.Errorf("after %s=%s: %+v; want %+v", step.variable, step.value, got, want)
		}
	}
}
