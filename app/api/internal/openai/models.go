package openai

import (
	"fmt"
	"net/http"

	"sluice/app/api/internal/exchange"
)

func listModels(call *exchange.Call) error {
	models, err := call.Models()
	if err != nil {
		return err
	}
	var data []object
	for _, model := range models {
		data = append(data, describeModel(model))
	}
	call.JSON(object{"object": "list", "data": data})
	return nil
}

func showModel(call *exchange.Call) error {
	models, err := call.Models()
	if err != nil {
		return err
	}
	name := call.PathValue("model")
	for _, model := range models {
		if model.Name == name {
			call.JSON(describeModel(model))
			return nil
		}
	}
	return &exchange.Error{
		Status: http.StatusNotFound, Field: "model", Code: "model_not_found",
		Message: fmt.Sprintf("model: there is no model %.140q: choose one from /v1/models", name),
	}
}

func describeModel(model exchange.Model) object {
	described := object{"id": model.Name, "object": "model", "created": max(model.Imported.Unix(), 0), "owned_by": "sluice"}
	if model.ContextTokens > 0 {
		described["context_length"] = model.ContextTokens
	}
	return described
}
