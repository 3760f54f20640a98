package anthropic

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"sluice/app/api/internal/exchange"
)

// The sizes of a page of models.
const (
	usualPage   = "20"
	largestPage = 1000
)

func listModels(call *exchange.Call) error {
	query := call.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), usualPage))
	if err != nil || limit < 1 || limit > largestPage {
		return exchange.Invalid("limit", "this value cannot be used: give a whole number from 1 to %d", largestPage)
	}
	models, err := call.Models()
	if err != nil {
		return err
	}
	if stages := slices.Concat(query["lifecycle"], query["lifecycle[]"]); len(stages) > 0 && !slices.Contains(stages, "active") {
		models = nil
	}
	models = slices.SortedStableFunc(slices.Values(models), func(a, b exchange.Model) int { return b.Imported.Compare(a.Imported) })
	for _, cursor := range []string{"after_id", "before_id"} {
		switch i := find(models, query.Get(cursor)); {
		case query.Get(cursor) == "":
		case i < 0:
			return exchange.Invalid(cursor, "no such model is in the list: give an id from an earlier page")
		case cursor == "after_id":
			models = models[i+1:]
		default:
			models = models[:i]
		}
	}
	page := models[:min(limit, len(models))]
	if query.Get("before_id") != "" {
		page = models[len(models)-len(page):]
	}
	data := make([]object, len(page))
	for i, model := range page {
		data[i] = describeModel(model)
	}
	list := object{"data": data, "has_more": len(page) < len(models), "first_id": nil, "last_id": nil}
	if len(page) > 0 {
		list["first_id"], list["last_id"] = page[0].Name, page[len(page)-1].Name
	}
	call.JSON(list)
	return nil
}

func getModel(call *exchange.Call) error {
	models, err := call.Models()
	if err != nil {
		return err
	}
	name := call.PathValue("model")
	i := find(models, name)
	if i < 0 {
		message := fmt.Sprintf("model: there is no model %.140q: choose one from /v1/models", name)
		return &exchange.Error{Status: http.StatusNotFound, Field: "model", Code: "model_not_found", Message: message}
	}
	call.JSON(describeModel(models[i]))
	return nil
}

func find(models []exchange.Model, name string) int {
	return slices.IndexFunc(models, func(model exchange.Model) bool { return model.Name == name })
}

func describeModel(model exchange.Model) object {
	return object{
		"type": "model", "id": model.Name, "display_name": model.Name, "lifecycle": "active",
		"created_at":       model.Imported.UTC().Format(time.RFC3339),
		"max_input_tokens": orNull(model.ContextTokens), "max_tokens": orNull(model.ContextTokens),
	}
}
