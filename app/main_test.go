package main

import (
	"encoding/json"
	"math"
	"net/url"
	"strings"
	"testing"
	"text/template"

	"sluice/app/backend"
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
	chosen, err := parse("--model", "tiny", "--budget", "400MiB")
	must(t, err)
	if chosen.model != "tiny" || chosen.load.Budget != 400<<20 {
		t.Errorf("got %+v", chosen)
	}
	if _, err := parse("--budget", "plenty"); err == nil || !strings.Contains(err.Error(), "--budget") {
		t.Errorf("a bad size gave %v", err)
	}
}

// deliver passes an update through Wails' quoting and decodes it as the page does.
func deliver(t *testing.T, update Update) (received Update) {
	t.Helper()
	encoded := encode(update)
	if quoted := template.JSEscapeString(encoded); quoted != encoded {
		t.Fatalf("Wails would rewrite %q as %q", encoded, quoted)
	}
	data, err := url.PathUnescape(encoded)
	must(t, err)
	must(t, json.Unmarshal([]byte(data), &received))
	return received
}

func TestAnyTextSurvivesAnEvent(t *testing.T) {
	const scotland = "\U0001F3F4\U000E0067\U000E0062\U000E0073\U000E0063\U000E0074\U000E007F"
	update := Update{ID: "r", Text: "'\"\\ </script> 100% a+b \x00\u2028 日本 " + scotland}
	if got := deliver(t, update); got != update {
		t.Errorf("got %+v, want %+v", got, update)
	}
}

func TestAFigureThatJSONCannotHoldStillEndsTheRequest(t *testing.T) {
	got := deliver(t, Update{ID: "r", Seq: 3, Text: "end", Done: true, Result: &backend.Result{DecodeTPS: new(math.Inf(1))}})
	if got.Seq != 3 || got.Text != "end" || !got.Done || got.Error == "" {
		t.Errorf("got %+v", got)
	}
}
