package anthropic

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

func serveLibrary(t *testing.T) server {
	s := serve(t, generate.Result{})
	for i, name := range []string{"c", "owner/b", "a"} {
		s.host.Library = append(s.host.Library, exchange.Model{Name: name, Imported: time.Unix(int64(i), 0), ContextTokens: 4096 * i})
	}
	return s
}

func TestPagesOfModels(t *testing.T) {
	s := serveLibrary(t)
	for query, want := range map[string]string{
		"":                         "[a owner/b c] a c false",
		"limit=2":                  "[a owner/b] a owner/b true",
		"limit=2&after_id=owner/b": "[c] c c false",
		"limit=1&before_id=c":      "[owner/b] owner/b owner/b true",
		"after_id=c":               "[] <nil> <nil> false",
		"lifecycle[]=retired":      "[] <nil> <nil> false",
	} {
		_, response := s.get("/v1/models?" + query)
		page, ids := parse[object](response), []any{}
		for _, model := range page["data"].([]any) {
			ids = append(ids, model.(object)["id"])
		}
		equal(t, fmt.Sprintf("%v %v %v %v", ids, page["first_id"], page["last_id"], page["has_more"]), want)
	}
	for _, query := range []string{"limit=0", "limit=1001", "limit=x", "after_id=x"} {
		status, _ := s.get("/v1/models?" + query)
		equal(t, status, http.StatusBadRequest)
	}
}

func TestOneModel(t *testing.T) {
	s := serveLibrary(t)
	_, response := s.get("/v1/models/owner/b")
	equal(t, parse[object](response), parse[object](`{"type":"model","id":"owner/b","display_name":"owner/b","lifecycle":"active",
		"created_at":"1970-01-01T00:00:01Z","max_input_tokens":4096,"max_tokens":4096}`))
	status, response := s.get("/v1/models/x")
	equal(t, []any{status, parse[errorBody](response).Error.Type}, []any{http.StatusNotFound, "not_found_error"})
}
