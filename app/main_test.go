package main

import (
	"strings"
	"testing"
)

func parse(args ...string) (chosen settings, err error) {
	cmd := command(func(s settings) error {
		chosen = s
		return nil
	})
	cmd.SetArgs(args)
	err = cmd.Execute()
	return chosen, err
}

func TestFlags(t *testing.T) {
	chosen, err := parse("--model", "tiny", "--budget", "400MiB", "--threads", "3", "--hidden")
	if err != nil || chosen.Model != "tiny" || chosen.Budget != 400<<20 || chosen.Threads != 3 || !chosen.hidden {
		t.Errorf("got %+v, %v", chosen, err)
	}
	for flag, value := range map[string]string{"--budget": "plenty", "--threads": "0"} {
		if _, err := parse(flag, value); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%s %s gave %v", flag, value, err)
		}
	}
}
