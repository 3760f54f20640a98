package report

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func TestShelfKeepsOneFileForEachRun(t *testing.T) {
	shelf, r := Shelf{filepath.Join(t.TempDir(), "reports")}, finished(t, madeUp(2))
	if entries := must(shelf.List()); entries == nil || len(entries) > 0 {
		t.Errorf("a new shelf has %v", entries)
	}
	must(shelf.Save(r))
	second := must(shelf.Save(later(r)))
	r.Partial = "cancelled"
	first := must(shelf.Save(r))
	want := []Entry{{second, "example", "made-up", later(r).Started, "", ""}, {first, "example", "made-up", r.Started, "cancelled", ""}}
	if got := must(shelf.List()); !reflect.DeepEqual(got, want) {
		t.Errorf("listed %v", got)
	}
	if !reflect.DeepEqual(exported(must(shelf.Open(first))), exported(r)) {
		t.Error("the report changed on the shelf")
	}
	if err := shelf.Delete(first); err != nil || len(must(shelf.List())) != 1 {
		t.Errorf("not deleted: %v", err)
	}
	if _, err := shelf.Save(madeUp(1)); err == nil {
		t.Error("an unfinished report was saved")
	}
}

func TestUnreadableReportsAreListedWithTheirProblem(t *testing.T) {
	whole := exported(finished(t, madeUp(1)))["report.json"]
	for text, want := range map[string]string{
		"": "damaged", whole[:len(whole)/2]: "damaged", "{}": "damaged", `{"format":1}`: "damaged",
		strings.Replace(whole, `"id": "few"`, `"id": "fex"`, 1): "damaged",
		`{"format":2,"cases":7}`:                                "update Sluice",
	} {
		shelf := Shelf{t.TempDir()}
		put(t, shelf.Dir, "a.json", text)
		put(t, shelf.Dir, ".DS_Store", "")
		if entries := must(shelf.List()); len(entries) != 1 || !strings.Contains(entries[0].Problem, want) {
			t.Errorf("%.30q is listed as %v", text, entries)
		}
		if err := shelf.Delete("a"); err != nil || len(must(shelf.List())) > 0 {
			t.Errorf("not deleted: %v", err)
		}
	}
}

func TestAnIDIsNeverAPath(t *testing.T) {
	dir := t.TempDir()
	id := must(Shelf{dir}.Save(finished(t, madeUp(1))))
	inner := Shelf{filepath.Join(dir, "reports")}
	for _, path := range []string{"../" + id, filepath.Join(dir, id), "", ".."} {
		if _, err := inner.Open(path); err == nil || inner.Delete(path) == nil {
			t.Errorf("%q was taken", path)
		}
	}
	must(Shelf{dir}.Open(id))
}

// The fixture is never rewritten: it stands for the reports that users have kept.
func TestFormat1StillOpens(t *testing.T) {
	r := must(Shelf{"testdata"}.Open("format1"))
	var stored, written map[string]any
	if json.Unmarshal(must(os.ReadFile("testdata/format1.json")), &stored) != nil || json.Unmarshal(must(json.Marshal(r)), &written) != nil {
		t.Fatal("not JSON")
	}
	if !reflect.DeepEqual(stored, written) {
		t.Error("a field was lost or renamed")
	}
	if !reflect.DeepEqual(summarize(r.Samples, r.Comparisons), r.Summary) {
		t.Error("the method no longer gives the stored summary")
	}
	contains(t, lines(r.View()), "Partial report: cancelled", "lower, worse", "Large|skipped", "Memory|16 GiB")
}
